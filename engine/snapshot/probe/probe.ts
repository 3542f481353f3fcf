import type { Job, PlanSummary, ReportTables } from '../../../contract/jobs.ts';
import { tableLabel } from '../../../contract/names.ts';
import { isSealed, planSettings } from '../../../contract/settings.ts';
import { sumOf } from '../../../contract/sums.ts';
import { readCheckpoint, tablesInCopy } from '../../changes/checkpoint.ts';
import { assertIncreasing } from '../../mysql/boundaries.ts';
import { isSameDefinition, metSchemaChange } from '../../mysql/schema.ts';
import { mapWithSessions } from '../../mysql/session-pool.ts';
import type { Session } from '../../mysql/session.ts';
import { TableKey } from '../../mysql/table-key.ts';
import { planningConnections, sizingOf, tablePlanner } from '../../planner/plan-tables.ts';
import { assertRangeCount } from '../../planner/sizing.ts';
import { readIndex } from '../../repository/read-manifest.ts';
import { jobsAt, packJobs, summarize, type TableOutline } from '../../run/jobs.ts';
import { receipts, type TablePlan } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { fixReceipt, needReceipt, readReceipt } from '../../store/receipts.ts';
import { assertAsJudged } from '../inspect/exclusions.ts';
import { carriedAsItIs, carryOver, leftToSeal } from './carry-over.ts';
import { reencodeOutdated } from './outdated.ts';

function outline({ schema, ranges, rowBytes }: TablePlan): TableOutline {
  const estimatedRows = sumOf(ranges, 'estimatedRows');
  // A read that is not in key order has a second connection watching for DDL.
  const connections = new TableKey(schema).ordered ? 1 : 2;
  return {
    name: tableLabel(schema),
    ranges: ranges.length,
    estimatedRows,
    bytes: estimatedRows * rowBytes,
    connections,
    todo: ranges.flatMap(({ carried }, range) => (carried ? [] : range)),
  };
}

/** Plans every table that has no plan yet, several at once, and fixes the run's jobs. */
export async function probe(run: Run, report: ReportTables): Promise<PlanSummary> {
  const { id, store, server, signal, start } = run;
  const { base } = start;
  const survey = await needReceipt(store, receipts.survey(id));
  const tables = base ? tablesInCopy(survey, await readCheckpoint(run)) : survey.tables;
  const sizing = sizingOf(tables, planSettings(start.input));
  const planAfresh = tablePlanner(sizing);
  let [tablesDone, ranges] = [0, 0];

  const planByFate = async (session: Session, table: RunTable): Promise<TablePlan> => {
    const { fate, schema } = table;
    // A MEMORY table is small, and has no estimates to plan by.
    if (fate.kind === 'readInSeal' && schema.engine === 'MEMORY') return leftToSeal(schema);
    if (fate.kind === 'readInSeal') return leftToSeal(schema, (await planAfresh(session, table)).ranges);
    if (!base || (fate.kind !== 'carried' && fate.kind !== 'stale')) return planAfresh(session, table);
    const index = await readIndex(store, base, fate.base);
    if (fate.kind === 'stale') return carriedAsItIs(index);
    const isSame = isSameDefinition(index.schema.createTable, schema.createTable);
    if (!isSame) return planAfresh(session, table);
    const carried = await carryOver(session, table, index, sizing);
    return fate.base.plainPages ? carried : reencodeOutdated(run, carried);
  };
  const plan = (session: Session, table: RunTable): Promise<TablePlan> =>
    planByFate(session, table)
      .then(async (planned) => {
        // Its boundaries are values.
        if (planned.ranges.length > 1 && table.fate.kind !== 'stale') await assertAsJudged(run, table.schema, session);
        return planned;
      })
      .catch(async (error: unknown) => {
        if (!isSealed(start.input) || !(await metSchemaChange(error, table.schema, run))) throw error;
        if (table.fate.kind === 'readInSeal') return leftToSeal(table.schema);
        // Its copy will meet the change too, and leave the table to the seal.
        return { ...leftToSeal(table.schema), ranges: [{ estimatedRows: 0 }] };
      });

  const pool = { server, connections: planningConnections(run.pace), signal };
  const outlines = await mapWithSessions(pool, tables, async (session, table, tableNumber) => {
    const receipt = receipts.plan(id, tableNumber);
    const fixed = (await readReceipt(store, receipt)) ?? (await fixReceipt(store, receipt, await plan(session, table)));
    assertRangeCount((ranges += fixed.ranges.length));
    await assertIncreasing(session, fixed);
    report({ tablesDone: ++tablesDone, tables: tables.length });
    return outline(fixed);
  });
  return summarize(outlines, await fixReceipt(store, receipts.jobs(id), packJobs(outlines, 'range')));
}

export const readJobs = async ({ id, store }: Run, indexes: number[]): Promise<Job[]> =>
  jobsAt(await needReceipt(store, receipts.jobs(id)), indexes);

import type { Job, PlanSummary, ReportTables } from '../../../contract/jobs.ts';
import { isSealed, planSettings } from '../../../contract/settings.ts';
import { readCheckpoint } from '../../changes/follower.ts';
import { assertIncreasing } from '../../mysql/boundaries.ts';
import { isSameDefinition, metSchemaChange } from '../../mysql/schema.ts';
import { mapWithSessions } from '../../mysql/session-pool.ts';
import type { Session } from '../../mysql/session.ts';
import type { TablePlan } from '../../planner/plan-table.ts';
import { planningConnections, sizingOf, tablePlanner } from '../../planner/plan-tables.ts';
import { assertRangeCount } from '../../planner/sizing.ts';
import { workKeys } from '../../repository/layout.ts';
import { readIndex } from '../../repository/read-manifest.ts';
import { outline, packJobs, summarize } from '../../run/jobs.ts';
import { readWork, type Run, type RunTable, type RunTables } from '../../run/run.ts';
import { fixReceipt, readReceipt } from '../../store/receipts.ts';
import { carriedAsItIs, carryOver, leftToSeal } from './carry-over.ts';

/** Plans every table that has no plan yet, several at once, and fixes the run's jobs. */
export async function probe(run: Run, report: ReportTables): Promise<PlanSummary> {
  const { id, store, server, signal, start } = run;
  const { tables } = await readWork<RunTables>(run, workKeys.tables(id));
  const sizing = sizingOf(tables, planSettings(start.input));
  const planAfresh = tablePlanner(sizing);
  const recopied = start.base ? (await readCheckpoint(run)).recopied : {};
  let [tablesDone, ranges] = [0, 0];

  const plan = async (session: Session, table: RunTable, place: number): Promise<TablePlan> => {
    if (table.serial) return leftToSeal(table.schema);
    try {
      const index = table.base && !(place in recopied) ? await readIndex(store, start.base!, table.base) : undefined;
      if (index && table.isStale) return carriedAsItIs(index);
      const isSame = index && isSameDefinition(index.schema.createTable, table.schema.createTable);
      return await (isSame ? carryOver(session, table, index, sizing) : planAfresh(session, table));
    } catch (error) {
      if (!isSealed(start.input) || !(await metSchemaChange(error, table.schema, run))) throw error;
      // Its copy will meet the change too, and leave the table to the seal.
      return { ...leftToSeal(table.schema), ranges: [{ estimatedRows: 0 }] };
    }
  };

  const pool = { server, connections: planningConnections(run.pace), signal };
  const outlines = await mapWithSessions(pool, tables, async (session, table, place) => {
    const key = workKeys.plan(id, place);
    const fixed =
      (await readReceipt<TablePlan>(store, key)) ?? (await fixReceipt(store, key, await plan(session, table, place)));
    assertRangeCount((ranges += fixed.ranges.length));
    await assertIncreasing(session, fixed);
    report({ tablesDone: ++tablesDone, tables: tables.length });
    return outline(fixed);
  });
  return summarize(outlines, await fixReceipt(store, workKeys.jobs(id), packJobs(outlines, 'range')));
}

export async function readJobs(run: Run, indexes: number[]): Promise<Job[]> {
  const jobs = await readWork<Job[]>(run, workKeys.jobs(run.id));
  return indexes.map((index) => jobs[index]!);
}

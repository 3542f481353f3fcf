import { verificationError } from '../contract/errors.ts';
import type { Job, PlanSummary } from '../contract/jobs.ts';
import type { Key, TableSchema } from '../contract/manifest.ts';
import { tableLabel } from '../contract/names.ts';
import { isSealed, planSettings } from '../contract/settings.ts';
import { firstOutOfOrder } from './mysql/boundaries.ts';
import { isSameDefinition, metSchemaChange } from './mysql/schema.ts';
import { mapWithSessions } from './mysql/session-pool.ts';
import type { Session } from './mysql/session.ts';
import { TableKey } from './mysql/table-key.ts';
import { carriedAsItIs, carryOver, leftToSeal } from './plan/carry-over.ts';
import { outline, packJobs, summarize } from './plan/jobs.ts';
import type { TablePlan } from './plan/plan-table.ts';
import { planningConnections, sizingOf, tablePlanner } from './plan/plan-tables.ts';
import { assertRangeCount } from './plan/sizing.ts';
import { readIndex } from './read-manifest.ts';
import { readWork, type Run, type RunTable, type RunTables } from './run.ts';
import { readCheckpoint } from './seal/follower.ts';
import { workKeys } from './store/layout.ts';
import { fixReceipt, readReceipt } from './store/receipts.ts';

export type ReportTables = (progress: { tablesDone: number; tables: number }) => void;

/** Ranges between increasing boundaries hold every row once, whatever the boundaries are. */
export async function assertIncreasing(
  session: Session,
  { schema, ranges }: { schema: TableSchema; ranges: { from?: Key }[] },
): Promise<void> {
  const boundaries = ranges.slice(1).map((range) => range.from!);
  const wrong = await firstOutOfOrder(session, new TableKey(schema), boundaries);
  if (wrong === undefined) return;
  throw verificationError(
    `The boundaries of ${tableLabel(schema)} are out of order at range ${wrong + 2}. Start a new snapshot.`,
  );
}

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

import { verificationError } from '../contract/errors.ts';
import type { Job, PlanSummary } from '../contract/jobs.ts';
import { tableLabel } from '../contract/names.ts';
import { planSettings } from '../contract/settings.ts';
import type { RunTables } from './inspect.ts';
import { firstOutOfOrder } from './mysql/boundaries.ts';
import { mapWithSessions, type Session } from './mysql/session.ts';
import { TableKey } from './mysql/table-key.ts';
import { outline, packJobs, summarize } from './plan/jobs.ts';
import type { TablePlan } from './plan/plan-table.ts';
import { planningConnections, tablePlanner } from './plan/plan-tables.ts';
import { assertRangeCount } from './plan/sizing.ts';
import { readWork, type Run } from './run.ts';
import { workKeys } from './store/layout.ts';
import { fixReceipt, readReceipt } from './store/receipts.ts';

export type ReportTables = (progress: { tablesDone: number; tables: number }) => void;

/** Ranges between increasing boundaries hold every row once, whatever the boundaries are. */
export async function assertIncreasing(session: Session, { schema, ranges }: TablePlan): Promise<void> {
  const boundaries = ranges.slice(1).map((range) => range.from!);
  const wrong = await firstOutOfOrder(session, new TableKey(schema), boundaries);
  if (wrong === undefined) return;
  throw verificationError(
    `The boundaries of ${tableLabel(schema)} are out of order at range ${wrong + 2}. Start a new snapshot.`,
  );
}

/** Plans every table that has no plan yet, several at once, and fixes the run's jobs. */
export async function probe(run: Run, report: ReportTables): Promise<PlanSummary> {
  const { id, store, server, signal } = run;
  const { tables } = await readWork<RunTables>(run, workKeys.tables(id));
  const settings = planSettings(run.start.input);
  const plan = tablePlanner(tables, settings);
  let [tablesDone, ranges] = [0, 0];

  const pool = { server, connections: planningConnections(run.pace), signal };
  const outlines = await mapWithSessions(pool, tables, async (session, table, index) => {
    const key = workKeys.plan(id, index);
    const fixed =
      (await readReceipt<TablePlan>(store, key)) ?? (await fixReceipt(store, key, await plan(session, table)));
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

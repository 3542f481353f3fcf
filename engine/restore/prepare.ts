import { usageError } from '../../contract/errors.ts';
import type { Job, PlanSummary, ReportTables } from '../../contract/jobs.ts';
import { printable, quoteName, tableLabel } from '../../contract/names.ts';
import { sum } from '../../contract/sums.ts';
import { anyTable, grantStatement } from '../mysql/catalog.ts';
import { errnos, hasErrno, isDenied } from '../mysql/errors.ts';
import { assertComparable } from '../mysql/row-filter.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable } from '../mysql/sql.ts';
import { jobsAt, packJobs, summarize } from '../run/jobs.ts';
import { deferKeys } from './deferred-keys.ts';
import { compareDefinition, createStaged } from './definitions.ts';
import { forEachTable } from './each-table.ts';
import { oneOfEachDatabase } from './plan-restore.ts';
import { restoreReceipts, type RestoredTable } from './receipts.ts';
import { assertReferrersFit } from './referrers.ts';
import type { RestoreRun } from './restore-run.ts';
import type { Staging } from './staging.ts';
import { planSwap, rehearseTriggers } from './swap-plan.ts';

export async function readRestoredTables(staging: Staging): Promise<RestoredTable[]> {
  const { result } = await staging.need(restoreReceipts.start());
  return staging.needAll(Array.from({ length: result.tables }, (_, table) => restoreReceipts.table(table)));
}

/**
 * Checks that the user may move tables into a database, so that a restore does not fail on that after hours of loading.
 * It renames a table that does not exist, which changes nothing.
 */
export async function assertMayWrite(session: Session, database: string): Promise<void> {
  const absent = quoteTable({ database, table: anyTable });
  await session.query(`RENAME TABLE ${absent} TO ${absent}`).catch(async (error: unknown) => {
    if (hasErrno(error, errnos.noSuchTable, errnos.unknownDatabase, errnos.tableExists, 1017)) return;
    if (!isDenied(error)) throw error;
    const grant = await grantStatement(session, 'ALL', `${quoteName(database)}.*`);
    throw usageError(`The target's user may not create and drop tables in ${printable(database)}. Run: ${grant}`);
  });
}

/**
 * Creates the staged tables, and stores the jobs that will load them. Returns undefined if the tables are already
 * loaded and verified. If the target refuses a table, the staging databases are dropped.
 */
export async function prepareRestore(run: RestoreRun, report: ReportTables): Promise<PlanSummary | undefined> {
  const { staging } = run;
  if (await staging.read(restoreReceipts.proven())) return undefined;
  const tables = await readRestoredTables(staging);
  if (!(await staging.read(restoreReceipts.jobs()))) await createStagedTables(run, tables, report);
  const summary = await planLoadJobs(staging, tables);
  // Keys are dropped only after the jobs' receipt is written. An earlier retry would compare the tables' definitions again.
  for (const table of tables) await deferKeys(staging, table);
  return summary;
}

async function createStagedTables(run: RestoreRun, tables: RestoredTable[], report: ReportTables): Promise<void> {
  const { staging } = run;
  const { session } = staging;
  const { input } = await staging.need(restoreReceipts.start());
  await staging.liftPolicies();
  const generatesKeys = (await session.value('SELECT 0 /*!80030 + @@sql_generate_invisible_primary_key */')) === '1';
  await staging.dropOn(['usage', 'permanent', 'verification'], async () => {
    for (const { staged } of oneOfEachDatabase(tables)) {
      await session.query(`CREATE DATABASE IF NOT EXISTS ${quoteName(staged.database)}`);
    }
    let tablesDone = 0;
    await forEachTable(run, tables, async ({ staging: own }, table) => {
      await createStaged(own, table, generatesKeys);
      if (table.where) await assertComparable(own.session, { ...table.staged, where: table.where.tests }, table.from);
      // Verification compares the definition again. Comparing it now finds a difference before hours of loading.
      await compareDefinition(own.session, { ...table, fullTextKeys: [] }, input.compare !== 'count');
      report({ tablesDone: ++tablesDone, tables: tables.length });
    });
    if (input.rehearse) await rehearseTriggers(staging, tables);
    else if (input.replace) {
      // The swap repeats both checks. Making them now finds a refusal before hours of loading.
      await assertReferrersFit(staging, tables);
      await planSwap(staging, tables);
    }
  });
}

/** Each part gets a job of its own, up to this many. Beyond that, a job loads several parts. */
const mostPartJobs = 20_000;

async function planLoadJobs(staging: Staging, tables: RestoredTable[]): Promise<PlanSummary> {
  const partsPerJob = Math.ceil(sum(tables.map(({ from }) => from.parts)) / mostPartJobs);
  const outlines = tables.map(({ from, to, transactional, where }) => ({
    name: tableLabel(to),
    estimatedRows: (where ?? from).rows,
    bytes: 4 * from.bytes,
    connections: 1,
    ranges: transactional ? Math.ceil((where?.parts.length ?? from.parts) / partsPerJob) || 1 : 1,
  }));
  const jobs = packJobs(outlines, 'part');
  await staging.write(restoreReceipts.jobs(), { jobs, partsPerJob });
  return summarize(outlines, jobs);
}

export const readRestoreJobs = async ({ staging }: RestoreRun, indexes: number[]): Promise<Job[]> =>
  jobsAt((await staging.need(restoreReceipts.jobs())).jobs, indexes);

import { alsoAbortedBy } from '../../contract/waits.ts';
import { isConnectionLimit } from '../mysql/errors.ts';
import { withSession } from '../mysql/session.ts';
import type { RestoredTable } from './receipts.ts';
import type { RestoreRun } from './restore-run.ts';
import { maxHelpers, Staging } from './staging.ts';

/** With fewer tables than this, more connections save too little. */
const leastTablesForHelpers = 100;
const pingMs = 30_000;

/**
 * Runs `work` once on each of up to `count` helper connections. A helper that the target refuses for lack of connections is left
 * out. Any other failure stops all helpers.
 */
async function onHelpers(run: RestoreRun, count: number, work: (helper: RestoreRun) => Promise<void>): Promise<void> {
  const { staging } = run;
  const failed = new AbortController();
  const signal = alsoAbortedBy(run.signal, failed.signal);
  const runHelper = (helperNumber: number): Promise<void> =>
    withSession(staging.session.server, signal, async (session) => {
      const helper = new Staging(session, staging.id);
      await helper.becomeHelperOf(staging, helperNumber);
      await work({ ...run, staging: helper });
    }).catch((error: unknown) => {
      if (!isConnectionLimit(error)) failed.abort(error);
    });
  // The step's own connection holds its lock, and must not be dropped for being idle.
  const pings = setInterval(() => staging.session.ping(), pingMs);
  await Promise.all(Array.from({ length: count }, (_, helperNumber) => runHelper(helperNumber)));
  clearInterval(pings);
  signal.throwIfAborted();
}

/**
 * Does one step's work on each staged table, and returns the results in the order of the tables. A target takes milliseconds to
 * create or open a table, so many tables are shared among helper connections. Tables with foreign keys come last, on the step's
 * own connection, because a DDL on one also locks its parents and could deadlock with a DDL on another.
 */
export async function forEachTable<Result>(
  run: RestoreRun,
  tables: RestoredTable[],
  work: (run: RestoreRun, table: RestoredTable, tableNumber: number) => Promise<Result>,
): Promise<Result[]> {
  const helpers = Math.min(maxHelpers, run.ref.loadLimits.parallel - 1);
  const independent = [...tables.entries()].filter(([, { createTable }]) => !createTable.includes(' FOREIGN KEY '));
  const results = new Map<number, Result>();
  if (helpers > 1 && independent.length >= leastTablesForHelpers) {
    const queue = independent.values();
    await onHelpers(run, helpers, async (helper) => {
      for (const [tableNumber, table] of queue) results.set(tableNumber, await work(helper, table, tableNumber));
    });
  }
  const all: Result[] = [];
  for (const [tableNumber, table] of tables.entries()) {
    all.push(results.has(tableNumber) ? (results.get(tableNumber) as Result) : await work(run, table, tableNumber));
  }
  return all;
}

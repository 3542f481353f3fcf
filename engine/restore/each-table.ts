import { isConnectionLimit } from '../mysql/errors.ts';
import { mapWithSessions } from '../mysql/session-pool.ts';
import type { RestoredTable } from './receipts.ts';
import type { RestoreRun } from './restore-run.ts';
import { maxHelpers, Staging } from './staging.ts';

/** With fewer tables than this, more connections save too little. */
const leastTablesForHelpers = 100;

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
  const { staging, ref, signal } = run;
  const connections = Math.min(maxHelpers, ref.loadLimits.parallel - 1);
  const independent = [...tables.entries()].filter(([, { createTable }]) => !createTable.includes(' FOREIGN KEY '));
  const results = new Map<number, Result>();
  if (connections > 1 && independent.length >= leastTablesForHelpers) {
    const queue = independent.values();
    const lanes = [...Array(connections).keys()];
    await mapWithSessions({ server: staging.session.server, connections, signal }, lanes, async (session, lane) => {
      const helper = new Staging(session, staging.id);
      await helper.help(staging, lane);
      for (const [tableNumber, table] of queue)
        results.set(tableNumber, await work({ ...run, staging: helper }, table, tableNumber));
    }).catch((error: unknown) => {
      // The work on a table can be repeated, as by a retry, so the step's own connection does whatever is left.
      if (!isConnectionLimit(error)) throw error;
    });
  }
  const all: Result[] = [];
  for (const [tableNumber, table] of tables.entries()) {
    all.push(results.has(tableNumber) ? (results.get(tableNumber) as Result) : await work(run, table, tableNumber));
  }
  return all;
}

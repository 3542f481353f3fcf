import type { ReportTables } from '../../contract/jobs.ts';
import { quoteTable } from '../mysql/sql.ts';
import { finishCounter } from './counters.ts';
import { setSequenceDefaults } from './definitions.ts';
import { restoreReceipts } from './receipts.ts';
import { resetCollations, type Swap } from './swap.ts';
import { committingTables, dropAll, moveIntoPlace, renameAll, tablesPerBatch, type Move } from './swapped-table.ts';
import { readTarget } from './target.ts';

// The steps of a swap after the RENAME that commits it. Each may run twice.

export async function completeSwap(swap: Swap, report: ReportTables): Promise<void> {
  const { staging, session, plan, tables, locks } = swap;
  await staging.write(restoreReceipts.committed(), true);
  await placeRemainingTables(swap, report);
  for (const table of tables) await setSequenceDefaults(staging, table);
  if (!locks.isHeld) await finishCounters(swap);
  await locks.releaseIfInTheWay(() => reclaimForeignKeys(swap));
  await locks.release();
  await resetCollations(session, plan);
  await staging.write(restoreReceipts.swapped(), true);
}

async function placeRemainingTables({ staging, session, tables }: Swap, report: ReportTables): Promise<void> {
  const moves = tables.slice(committingTables(tables).length).map(moveIntoPlace);
  if (moves.length === 0) return;
  const { existing, identify } = await readTarget(
    session,
    moves.flat().map(({ database }) => database),
  );
  // A move that an earlier attempt made is skipped. If a table is under neither name, its RENAME fails and says so.
  const remaining = moves.filter(([from, to]) => existing.has(identify(from)) || !existing.has(identify(to)));
  const failed = 'Some of the restored tables are in place, but the rest are not. Remove the obstacle, and resume';
  while (remaining.length > 0) {
    report({ tablesDone: tables.length - remaining.length, tables: tables.length });
    await renameAll(staging, remaining.splice(0, tablesPerBatch), failed);
  }
  report({ tablesDone: tables.length, tables: tables.length });
}

async function finishCounters({ staging, session, tables }: Swap): Promise<void> {
  const databases = tables.map(({ retired }) => retired.database);
  const { existing, identify } = await readTarget(session, databases);
  // An earlier attempt may have dropped the old tables, which it does only after this step.
  for (const table of tables) if (existing.has(identify(table.retired))) await finishCounter(staging, table);
}

/**
 * Creates the decoys ahead of their use, because no table can be created under LOCK TABLES. `like` says under which
 * name the new tables are now.
 */
export async function createDecoys({ session, tables }: Swap, like: 'staged' | 'to'): Promise<void> {
  for (const table of tables.filter(({ replaces, isParked }) => replaces && isParked)) {
    await session.query(`CREATE TABLE IF NOT EXISTS ${quoteTable(table.decoy)} LIKE ${quoteTable(table[like])}`);
  }
}

/**
 * Drops the replaced tables, and points other tables' foreign keys at the new ones. Those keys followed the old tables
 * when they were renamed, including the keys of tables that this user cannot see. Once an old table is dropped, such a
 * key refers only to its last name. So the new table is renamed to that name and back, which brings the keys along. A
 * table with triggers cannot leave its database, so a decoy table first leads the keys to a name inside that database.
 */
async function reclaimForeignKeys(swap: Swap): Promise<void> {
  const { staging, tables, locks } = swap;
  const failed = 'The tables are swapped in, but foreign keys of other tables still refer to the replaced ones';
  const misfit = `${failed}. Drop any foreign key that does not fit the new tables, and resume`;
  const replacing = tables.filter(({ replaces }) => replaces);
  const parked = replacing.filter(({ isParked }) => isParked);
  const outgoing = parked.map((table) => table.outgoing);
  const retired = replacing.map((table) => table.retired);

  if (!locks.isHeld) {
    await createDecoys(swap, 'to');
    await dropAll(staging, outgoing, failed);
  }
  await dropAll(staging, retired, failed);
  const decoyMoves = parked.flatMap((table): Move[] => [
    [table.decoy, table.retired],
    [table.retired, table.outgoing],
  ]);
  await renameAll(staging, decoyMoves, misfit);
  await dropAll(staging, outgoing, failed);

  const roundTrips = replacing.flatMap((table): Move[] => {
    const away = table.isParked ? table.outgoing : table.retired;
    return [
      [table.to, away],
      [away, table.to],
    ];
  });
  await renameAll(staging, roundTrips, misfit);
}

import { permanentError } from '../../contract/errors.ts';
import { quoteName } from '../../contract/names.ts';
import { sum } from '../../contract/sums.ts';
import { zip } from '../../contract/zip.ts';
import { rowFilter } from '../mysql/row-filter.ts';
import { quoteTable } from '../mysql/sql.ts';
import { setSequenceDefaults } from './definitions.ts';
import { assertRoom, oneOfEachDatabase } from './plan-restore.ts';
import { readRestoredTables } from './prepare.ts';
import { restoreReceipts, type Counts, type RestoredTable } from './receipts.ts';
import { assertReferrersFit } from './referrers.ts';
import type { RestoreRun } from './restore-run.ts';
import type { Staging } from './staging.ts';
import { createDatabase, readTarget } from './target.ts';
import { verifyRestore } from './verify-restore.ts';

export { verifyRestore };

const renameAll = (moves: RestoredTable['to'][][]): string =>
  `RENAME TABLE ${moves.map((move) => move.map(quoteTable).join(' TO ')).join(', ')}`;

/** Deletes from the staged tables the rows that do not match. Returns the result's counts as they are then. */
export async function keepMatching({ staging }: RestoreRun): Promise<Counts> {
  const earlier = await staging.read(restoreReceipts.matched());
  if (earlier) return earlier;
  const counts: number[] = [];
  for (const { staged, from, where } of await readRestoredTables(staging)) {
    const [table, filter] = [quoteTable(staged), rowFilter({ where: where?.tests })];
    if (filter) await staging.session.query(`DELETE FROM ${table} WHERE (${filter}) IS NOT TRUE`);
    counts.push(filter ? Number(await staging.session.value(`SELECT COUNT(*) FROM ${table}`)) : from.rows);
  }
  const { result } = await staging.need(restoreReceipts.start());
  const matched = {
    rows: sum(counts),
    restored: zip(result.restored, counts).map(([table, rows]) => ({ ...table, rows })),
  };
  await staging.write(restoreReceipts.matched(), matched);
  return matched;
}

/**
 * Puts every verified table under its name with one RENAME, which either happens whole or not at all. Returns the notes
 * of the verification; undefined if a worker of the first release has verified and swapped.
 */
export async function swapIn(run: RestoreRun): Promise<string[] | undefined> {
  const { staging } = run;
  const { session } = staging;
  await staging.need(restoreReceipts.verified());
  if (await staging.read(restoreReceipts.swapped())) return staging.read(restoreReceipts.proven());
  const { input } = await staging.need(restoreReceipts.start());
  const tables = await readRestoredTables(staging);

  const databases = [...new Set(tables.flatMap(({ to, staged }) => [to.database, staged.database]))];
  const target = await readTarget(session, databases);
  const exists = (name: RestoredTable['to']): boolean => target.existing.has(target.identify(name));
  const isStaged = tables.some(({ staged }) => exists(staged));
  // If a worker of the first release did the verifying, it has only counted.
  const notes = await (isStaged ? verifyRestore(run, () => {}) : staging.read(restoreReceipts.proven()));
  // The application's queries queue behind a DDL that waits, so ours gives up soon and is retried.
  await session.query('SET lock_wait_timeout = 2');
  if (isStaged) {
    assertRoom(target, tables, input.replace);
    if (input.replace) await assertReferrersFit(staging, tables);
    for (const { to, retired, databaseCollation } of oneOfEachDatabase(tables)) {
      await createDatabase(session, to.database, databaseCollation);
      await session.query(`CREATE DATABASE IF NOT EXISTS ${quoteName(retired.database)}`);
    }
    // A table with triggers cannot leave its database.
    const restored = new Set(tables.map(({ to }) => target.identify(to)));
    for (const { owner, name } of target.triggers.filter(({ owner }) => restored.has(target.identify(owner)))) {
      await session.query(`DROP TRIGGER IF EXISTS ${quoteTable({ ...owner, table: name })}`);
    }
    const moves = [
      ...tables.filter(({ to }) => exists(to)).map(({ to, retired }) => [to, retired]),
      ...tables.map(({ staged, to }) => [staged, to]),
    ];
    await staging.define(renameAll(moves), 'Nothing was swapped in');
  } else if (!tables.every(({ to }) => exists(to))) {
    throw permanentError(`The loaded tables have gone from ${staging.name}*. Start a new restore.`);
  }
  if (input.replace) await reclaimForeignKeys(staging, tables);
  for (const table of tables) await setSequenceDefaults(staging, table);
  await staging.write(restoreReceipts.swapped(), true);
  return notes;
}

/**
 * The foreign keys of tables that stay have followed their replaced parents away, those of tables that the user may not
 * see too. Once such a parent is dropped they refer to its name, so the new one goes there and back, and brings them along.
 */
async function reclaimForeignKeys(staging: Staging, tables: RestoredTable[]): Promise<void> {
  const state = 'The tables are swapped in, but foreign keys of other tables still refer to the replaced ones';
  await staging.define(`DROP TABLE IF EXISTS ${tables.map(({ retired }) => quoteTable(retired)).join(', ')}`, state);
  const moves = tables.flatMap(({ to, retired }) => [
    [to, retired],
    [retired, to],
  ]);
  await staging.define(renameAll(moves), `${state}. Drop any that does not fit the new ones, and resume`);
}

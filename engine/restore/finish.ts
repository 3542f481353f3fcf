import { permanentError } from '../../contract/errors.ts';
import { quoteName } from '../../contract/names.ts';
import { hasErrno } from '../mysql/errors.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable } from '../mysql/sql.ts';
import { setSequenceDefaults } from './definitions.ts';
import { assertRoom, oneOfEachDatabase } from './plan-restore.ts';
import { readRestoredTables } from './prepare.ts';
import { restoreReceipts, type RestoredTable } from './receipts.ts';
import { assertReferrersFit } from './referrers.ts';
import type { RestoreRun } from './restore-run.ts';
import type { Staging } from './staging.ts';
import { readTarget } from './target.ts';
import { verifyRestore } from './verify-restore.ts';

export { verifyRestore };

const unknownCollation = 1273;

const renameAll = (moves: RestoredTable['to'][][]): string =>
  `RENAME TABLE ${moves.map((move) => move.map(quoteTable).join(' TO ')).join(', ')}`;

/**
 * Puts every verified table under its name with one RENAME, which either happens whole or not at all. Returns the notes
 * of the verification; undefined if a worker of the first release has verified and swapped.
 */
export async function swapIn(run: RestoreRun): Promise<string[] | undefined> {
  const { staging } = run;
  const { session } = staging;
  await staging.need(restoreReceipts.verified());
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
    assertRoom(
      target,
      tables.map(({ to }) => to),
      input.replace,
    );
    if (input.replace) await assertReferrersFit(staging, tables);
    for (const table of oneOfEachDatabase(tables)) await createDatabases(session, table);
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

async function createDatabases(session: Session, { to, retired, databaseCollation }: RestoredTable): Promise<void> {
  const create = `CREATE DATABASE IF NOT EXISTS ${quoteName(to.database)}`;
  await session.query(`${create} COLLATE ${databaseCollation}`).catch((error: unknown) => {
    // Each table states its own, so another kind of server can do without the source's default.
    if (hasErrno(error, unknownCollation)) return session.query(create);
    throw error;
  });
  await session.query(`CREATE DATABASE IF NOT EXISTS ${quoteName(retired.database)}`);
}

import { permanentError, verificationError } from '../../contract/errors.ts';
import type { ReportTables } from '../../contract/jobs.ts';
import { quoteName, tableLabel } from '../../contract/names.ts';
import { countOf, formatCount } from '../../contract/units.ts';
import { hasErrno } from '../mysql/errors.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable } from '../mysql/sql.ts';
import { assertRoom, oneOfEachDatabase } from './plan-restore.ts';
import { readRestoredTables } from './prepare.ts';
import { restoreReceipts, type RestoredTable } from './receipts.ts';
import { repointForeignKeys } from './repoint.ts';
import type { RestoreRun } from './restore-run.ts';
import { readTarget } from './target.ts';

const unknownCollation = 1273;

/** Checks that each staged table has the manifest's rows. */
export async function verifyRestore({ staging }: RestoreRun, report: ReportTables): Promise<void> {
  if (await staging.read(restoreReceipts.verified())) return;
  const tables = await readRestoredTables(staging);
  for (const [index, { from, to, staged }] of tables.entries()) {
    const rows = Number(await staging.session.value(`SELECT COUNT(*) FROM ${quoteTable(staged)}`));
    if (rows !== from.rows) {
      throw verificationError(
        `${tableLabel(to)} was loaded with ${countOf(rows, 'row')}, but the snapshot holds ${formatCount(from.rows)}. ` +
          `Nothing was swapped in. Drop the databases named ${staging.name}*, and start a new restore.`,
      );
    }
    report({ tablesDone: index + 1, tables: tables.length });
  }
  await staging.write(restoreReceipts.verified(), true);
}

/** Puts every verified table under its name with one RENAME, which either happens whole or not at all. */
export async function swapIn({ staging }: RestoreRun): Promise<void> {
  const { session } = staging;
  await staging.need(restoreReceipts.verified());
  const { input } = await staging.need(restoreReceipts.start());
  const tables = await readRestoredTables(staging);
  // The application's queries queue behind a DDL that waits, so ours gives up soon and is retried.
  await session.query('SET lock_wait_timeout = 2');

  const databases = [...new Set(tables.flatMap(({ to, staged }) => [to.database, staged.database]))];
  const target = await readTarget(session, databases);
  const exists = (name: RestoredTable['to']): boolean => target.existing.has(target.identify(name));
  if (tables.some(({ staged }) => exists(staged))) {
    assertRoom(
      target,
      tables.map(({ to }) => to),
      input.replace,
    );
    for (const table of oneOfEachDatabase(tables)) await createDatabases(session, table);
    const moves = [
      ...tables.filter(({ to }) => exists(to)).map(({ to, retired }) => [to, retired]),
      ...tables.map(({ staged, to }) => [staged, to]),
    ];
    const list = moves.map((move) => move.map(quoteTable).join(' TO '));
    await staging.define(`RENAME TABLE ${list.join(', ')}`, 'Nothing was swapped in');
  } else if (!tables.every(({ to }) => exists(to))) {
    throw permanentError(`The loaded tables have gone from ${staging.name}*. Start a new restore.`);
  }
  await repointForeignKeys(staging, tables);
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

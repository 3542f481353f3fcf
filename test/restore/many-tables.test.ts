import { beforeAll, expect, test } from '@jest/globals';
import { forEachTable } from '../../engine/restore/each-table.ts';
import { readRestoredTables } from '../../engine/restore/prepare.ts';
import { rangesnap, startWorker } from '../support/cli.ts';
import { takeSnapshot } from '../support/engine.ts';
import { database, sourceUrl, sql } from '../support/mysql.ts';
import { beginRestore, expectSameDatabase, restoreSnapshot } from '../support/round-trip.ts';
import { unique, until } from '../support/stack.ts';

// Restores of so many tables that helper connections share the creating and the checking.

let db, url;
beforeAll(async () => {
  process.env.RANGESNAP_TARGET = sourceUrl;
  const plain = Array.from(
    { length: 104 },
    (_, nth) => `CREATE TABLE t${nth} (id INT PRIMARY KEY); INSERT INTO t${nth} VALUES (${nth});`,
  );
  const children = [0, 1, 2].map(
    (nth) => `CREATE TABLE c${nth} (id INT, FOREIGN KEY (id) REFERENCES t7 (id)); INSERT INTO c${nth} VALUES (7);`,
  );
  db = await database([...plain, ...children].join(''));
  ({ url } = await takeSnapshot({ tables: [db] }));
});

const into = (copy) => ({ snapshot: url, rename: [`${db}=${copy}`] });

test('a user with too few connections for helpers restores every table', async () => {
  const [copy, user] = [unique('copy'), unique('user')];
  await sql(`CREATE USER ${user} WITH MAX_USER_CONNECTIONS 2; GRANT ALL ON *.* TO ${user}`);
  process.env.RANGESNAP_TARGET_LIMITED = sourceUrl.replace('root:rangesnap', user);
  await restoreSnapshot({ ...into(copy), target: 'limited' });
  await expectSameDatabase([sourceUrl, db], [sourceUrl, copy]);
  await sql(`DROP USER ${user}; DROP DATABASE ${copy}`);
});

test('helpers share the tables without foreign keys, end at a takeover, and fail a table that lost a row', async () => {
  const restore = await beginRestore(into(unique('copy')));
  await restore.load();
  const onEachTable = (work) =>
    restore.step(async (run) =>
      forEachTable(run, await readRestoredTables(run.staging), (own, table) => work(own.staging, table, run.staging)),
    );

  const workers = await onEachTable(async (own, { to }, main) => ({
    table: to.table,
    isMain: own === main,
    id: await own.session.value('SELECT CONNECTION_ID()'),
  }));
  expect(
    workers
      .filter(({ isMain }) => isMain)
      .map(({ table }) => table)
      .sort(),
  ).toEqual(['c0', 'c1', 'c2']);
  expect(new Set(workers.map(({ id }) => id)).size).toBeGreaterThan(2);

  const stuck = [];
  const frozen = onEachTable(({ session }) => (stuck.push(session.connectionId), session.query('DO SLEEP(100)'))).catch(
    (error) => error,
  );
  await until('four helpers', () => stuck.length === 4);
  const { staged } = (await restore.step((run) => readRestoredTables(run.staging))).find(
    ({ to }) => to.table === 't50',
  );
  expect(await frozen).toMatchObject({ kind: 'transient' });

  await sql(`DELETE FROM ${staged.database}.t50`);
  await expect(restore.finish()).rejects.toThrow('t50 was loaded with 0 rows, but the snapshot holds 1');
});

test('the command says how many tables it has not listed', async () => {
  const worker = await startWorker({ env: { RANGESNAP_TARGET: sourceUrl } });
  try {
    const { stdout } = await rangesnap([
      'restore',
      url,
      '--rename',
      `${db}=${unique('copy')}`,
      '--dry-run',
      ...worker.flags,
    ]);
    expect(stdout).toContain('\nand 7 more tables\n');
  } finally {
    await worker.stop();
  }
});

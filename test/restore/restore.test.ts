import { readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { swapIn, verifyRestore } from '../../engine/restore/finish.ts';
import { prepareRestore } from '../../engine/restore/prepare.ts';
import {
  rangesnap,
  rangesnapJson,
  start,
  main,
  startRangesnap,
  startWorker,
  temporal,
  useWorker,
} from '../support/cli.ts';
import { takeSnapshot } from '../support/engine.ts';
import { giveUpOn, startFreezable } from '../support/lost-worker.ts';
import { borrowMysql, connect, database, orders, sourceUrl, sql } from '../support/mysql.ts';
import { duck, findTable } from '../support/read-back.ts';
import {
  beginRestore,
  definition,
  expectSameDatabase,
  restoreSnapshot,
  storedBytes,
  tablesOf,
} from '../support/round-trip.ts';
import { s3Prefix, tempDir, unique, until } from '../support/stack.ts';

let target;
beforeAll(async () => {
  target = await borrowMysql();
  await sql('SET GLOBAL local_infile = ON', target.url);
  process.env.RANGESNAP_TARGET = target.url;
});
afterAll(() => target?.stop());
const worker = useWorker();

const onTarget = (statements) => sql(statements, target.url);
const staging = async () => (await onTarget("SHOW DATABASES LIKE '\\_rangesnap%'")).flat();
const expectRestored = (db, as = db) => expectSameDatabase([sourceUrl, db], [target.url, as]);
const restore = (...args) => rangesnap(['restore', ...args, ...worker.flags]);
const shop = `CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
  CREATE TABLE child (id INT PRIMARY KEY, p INT, CHECK (id > 0), CONSTRAINT up FOREIGN KEY (p) REFERENCES parent (id));
  INSERT INTO child VALUES (10, 1)`;

async function snapshotOf(statements, input = {}) {
  const db = await database(statements);
  return { db, ...(await takeSnapshot({ tables: [db], ...input })) };
}

test('the newest snapshot in S3 is restored with one child for each part, by LOAD DATA, leaving no staging', async () => {
  const [db, to, id] = [await orders(20_000), s3Prefix(), unique('run')];
  await sql(`ALTER DATABASE ${db} COLLATE latin1_bin`);
  const { url } = await takeSnapshot({ tables: [db], to, ranges: 4, minRangeRows: 1 });
  const input = JSON.stringify({ snapshot: to });
  const loads = async () => Number((await onTarget("SHOW GLOBAL STATUS LIKE 'Com_load'"))[0][1]);
  const loadsBefore = await loads();
  const { json } = await temporal([
    'workflow',
    'execute',
    '--type',
    'restore',
    '--workflow-id',
    id,
    ...worker.flags,
    '--input',
    input,
    '-o',
    'json',
  ]);
  expect(json.result).toMatchObject({ snapshot: url, rows: 20_000, tables: 1, dryRun: false });
  await expectRestored(db);
  expect(await rangesnapJson(['status', id])).toMatchObject({
    phase: 'done',
    rows: 20_000,
    ranges: { total: 4, done: 4 },
  });
  expect((await loads()) - loadsBefore).toBeGreaterThanOrEqual(4);
  expect(await onTarget(`USE ${db}; SELECT @@collation_database`)).toEqual([['latin1_bin']]);
  expect(await staging()).toEqual([]);
});

test("it runs embedded, and never writes to a source's name", async () => {
  const { db, url } = await snapshotOf(shop);
  const env = { RANGESNAP_TARGET: '', RANGESNAP_SOURCE_COPY: target.url, RANGESNAP_TARGET_SECOND: target.url };
  const refused = await rangesnap(['restore', url, '--local', '--target', 'copy'], { env });
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining('RANGESNAP_TARGET_COPY is not set') });
  const { stdout } = await rangesnap(['restore', url, '--local', '--target', 'second', '--objects'], { env });
  expect(stdout).toContain(`Restored 3 rows of 2 tables from ${url} to ${new URL(target.url).host}`);
  await expectRestored(db);
});

test('--dry-run says what would happen to a selection under renames, and writes nothing', async () => {
  const { db, url } = await snapshotOf(shop);
  const before = await onTarget('SHOW BINARY LOG STATUS');
  const { stdout } = await restore(
    url,
    `${db}.ch*`,
    '--rename',
    `${db}=other`,
    '--rename',
    `${db}.child=kid`,
    '--dry-run',
  );
  expect(stdout).toContain(
    `${db}.child → other.kid  1 row\nother.kid refers to other.parent, which is not restored with it.\nWould restore 1 row`,
  );
  expect(await onTarget('SHOW BINARY LOG STATUS')).toEqual(before);
});

test('a renamed database keeps its foreign keys inside it, and a renamed table gets free constraint names', async () => {
  const { db, url } = await snapshotOf(shop);
  const other = unique('other');
  await restoreSnapshot({ snapshot: url, rename: [`${db}=${other}`] });
  await expectRestored(db, other);
  const { notes } = await restoreSnapshot({
    snapshot: url,
    tables: [`${db}.child`],
    rename: [`${db}=${other}`, `${db}.child=\`a.b\``],
  });
  expect(notes).toContain(`The constraint up of ${other}.\`a.b\` becomes up_2, as its name is taken.`);
  expect(await definition(target.url, other, 'a.b')).toMatch(
    /`up_2` FOREIGN KEY \(`p`\) REFERENCES `parent`[^]*`a\.b_chk_1`/,
  );
});

test.each([
  [{ tables: ['nothing'] }, 'matches no table of the snapshot'],
  [{ rename: ['nothing=x'] }, 'names nothing that is being restored'],
  [{ rename: ['a=b.c'] }, 'must be db=newdb'],
  [{ rename: ['$db.child=parent'] }, 'would be restored twice'],
  [{ replce: true }, '"replce" is unknown'],
  [{ snapshot: '/not/allowed' }, 'does not allow'],
])('%j is refused', async (fields, message) => {
  const { db, url } = await snapshotOf(shop);
  const input = JSON.parse(JSON.stringify({ snapshot: url, ...fields }).replace('$db', db));
  await expect(beginRestore(input)).rejects.toMatchObject({ kind: 'usage', message: expect.stringContaining(message) });
});

test('an existing table is refused without --replace; with it, tables that stay refer to the new one', async () => {
  const { db, url } = await snapshotOf(shop);
  await restoreSnapshot({ snapshot: url });
  await onTarget(`INSERT INTO ${db}.parent VALUES (3)`);
  expect(await restore(url, `${db}.parent`)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`${db}.parent already exists. Use --replace`),
  });
  await onTarget(`CREATE TRIGGER ${db}.keep BEFORE INSERT ON ${db}.parent FOR EACH ROW SET @a = 1`);
  await expect(beginRestore({ snapshot: url, replace: true })).rejects.toThrow(
    'has triggers, which replacing it would lose',
  );
  await onTarget(`DROP TRIGGER ${db}.keep`);

  expect((await restore(url, `${db}.parent`, '--replace')).stdout).toContain('replacing the existing table');
  await expectRestored(db);
  await expect(onTarget(`INSERT INTO ${db}.child VALUES (11, 3)`)).rejects.toThrow('foreign key constraint fails');
  await restoreSnapshot({ snapshot: url, replace: true });
  await expectRestored(db);
});

test('a damaged part ends the restore at once, with the live table untouched and no staging database left', async () => {
  const db = await orders(3000);
  const { url } = await takeSnapshot({ tables: [db], ranges: 3, minRangeRows: 1 });
  await onTarget(`CREATE DATABASE ${db}; CREATE TABLE ${db}.t (old INT); INSERT INTO ${db}.t VALUES (7)`);
  const { data } = findTable(url, db, 't');
  const part = `${data}/${readdirSync(data)[1]}`;
  const whole = readFileSync(part);
  writeFileSync(part, Buffer.from(whole).fill(0, 100, 101));

  const stagingBefore = await staging();
  expect(await restore(url, '--replace')).toMatchObject({
    code: 3,
    stderr: expect.stringMatching(/part 2 of 3.*its SHA-256/),
  });
  expect(await onTarget(`SELECT * FROM ${db}.t`)).toEqual([['7']]);
  expect(await staging()).toEqual(stagingBefore);

  writeFileSync(part, whole);
  expect((await restore(url, '--replace')).code).toBe(0);
  await expectRestored(db);
});

test('a part that cannot be read fails the restore, and the printed command resumes it', async () => {
  const db = await orders(3000);
  const { url } = await takeSnapshot({ tables: [db], ranges: 3, minRangeRows: 1 });
  const { data } = findTable(url, db, 't');
  const part = `${data}/${readdirSync(data)[1]}`;
  const whole = readFileSync(part);
  rmSync(part);
  symlinkSync(part, part);

  const { code, stderr } = await restore(url, '--retry-window', '0');
  expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringMatching(/1 part failed.*part 2 of 3/) });

  rmSync(part);
  writeFileSync(part, whole);
  const command = /rangesnap (restore .*--resume .*)/.exec(stderr)[1];
  expect((await start('sh', ['-c', `"${process.execPath}" "${main}" ${command}`]).done).code).toBe(0);
  await expectRestored(db);
});

test.each(['ON', 'OFF'])(
  'with local_infile %s, a warning fails the load without repeating the value',
  async (localInfile) => {
    const { db, url } = await snapshotOf(
      "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20)); INSERT INTO t VALUES (1, 'secret value')",
    );
    const run = await beginRestore({ snapshot: url });
    await run.step(({ staging }) => staging.session.query(`ALTER TABLE ${staging.database('new', 0)}.t MODIFY s INT`));
    await onTarget(`SET GLOBAL local_infile = ${localInfile}`);
    const error = await run.load().catch((thrown) => thrown);
    await onTarget('SET GLOBAL local_infile = ON');
    expect(error).toMatchObject({
      kind: 'permanent',
      message: expect.stringContaining(`Loading ${db}.t raised 1 warning (code 1366`),
    });
    expect(error.message).not.toContain('secret');
    await expect(run.finish()).rejects.toMatchObject({
      kind: 'verification',
      message: expect.stringContaining('loaded with 0 rows, but the snapshot holds 1'),
    });
    expect(await onTarget(`SHOW DATABASES LIKE '${db}'`)).toEqual([]);
  },
);

test('every step may run twice, at once and late, also for tables with no key or no transactions', async () => {
  const db = await orders(5000);
  await sql(
    `USE ${db}; CREATE TABLE keyless AS SELECT n % 3 AS n FROM t; CREATE TABLE plain ENGINE = MyISAM AS SELECT * FROM t`,
  );
  const { url } = await takeSnapshot({ tables: [db], consistency: 'per-range' }, 2 ** 18);
  const run = await beginRestore({ snapshot: url, replace: true });
  await run.step((opened) => prepareRestore(opened, () => {}));
  for (const job of run.jobs) await Promise.allSettled([run.loadJob(job), run.loadJob(job)]);
  await run.load();
  await run.load();
  await run.step((opened) => verifyRestore(opened, () => {}));
  await run.step(swapIn);
  expect(await run.step((opened) => prepareRestore(opened, () => {}))).toBeUndefined();
  await run.finish();
  await expect(run.load()).rejects.toThrow('has no work of the restore');
  await expectRestored(db);
});

test('a worker frozen inside a transaction is taken over, and harms nothing when it wakes', async () => {
  const db = await orders(30_000);
  await sql(`ALTER TABLE ${db}.t DROP PRIMARY KEY`);
  const { url } = await takeSnapshot({ tables: [db] });
  const run = await beginRestore({ snapshot: url });
  const name = await run.step(async (opened) => opened.staging.name);
  // Holds the worker between its rows and its receipt.
  const holder = await connect(target.url);
  await holder.query(`BEGIN; SELECT * FROM ${name}.loaded FOR UPDATE`);
  const args = ['--threads', '1'];
  const frozen = await startFreezable({ args });
  const command = startRangesnap(['restore', url, '--resume', run.ref.id, ...frozen.flags]);
  await until('the receipt to wait', async () =>
    (await onTarget('SHOW PROCESSLIST')).some((row) => row[7]?.includes('loaded VALUES')),
  );
  frozen.freeze();
  await holder.end();
  await giveUpOn(frozen, /Running the workflow (\S+)/.exec(command.output.stderr)[1]);
  const second = await startWorker({ taskQueue: frozen.taskQueue, args });
  try {
    expect((await command.done).code).toBe(0);
    frozen.reconnect();
    frozen.child.kill('SIGCONT');
    await frozen.stop('SIGTERM');
    await expectRestored(db);
  } finally {
    await Promise.all([frozen.stop(), second.stop()]);
  }
});

test('a user who may not write is told the GRANT, before anything is loaded', async () => {
  const { db, url } = await snapshotOf(shop);
  const user = unique('user');
  await onTarget(`CREATE USER ${user}`);
  process.env.RANGESNAP_TARGET_LIMITED = target.url.replace('root:rangesnap', user);
  for (const on of ['rangesnap', db]) {
    const refusal = (dryRun) => restoreSnapshot({ snapshot: url, target: 'limited', dryRun }).catch((error) => error);
    const { message } = await refusal(false);
    expect((await refusal(true)).message).toBe(message);
    expect(message).toMatch(new RegExp(`Run: GRANT ALL ON \`\\S*${on}`));
    await onTarget(/GRANT .*/.exec(message)[0]);
  }
  await restoreSnapshot({ snapshot: url, target: 'limited' });
  await expectRestored(db);
});

test("a database in a target's URL is refused, since the tables would not go there", async () => {
  process.env.RANGESNAP_TARGET_NAMED = `${target.url}/staging`;
  await expect(beginRestore({ snapshot: tempDir(), target: 'named' })).rejects.toThrow('must not name a database');
});

test('what is left out is said: views, triggers, routines, and what each excluded column gets', async () => {
  const db = await database(`CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(20) NOT NULL UNIQUE, phone TEXT,
      plan VARCHAR(9) NOT NULL DEFAULT 'no, none'); INSERT INTO people VALUES (1, 'a@x', '55', 'gold'), (2, 'b@x', '66', 'tin');
    CREATE TABLE secrets (n INT); CREATE VIEW v AS SELECT 1; CREATE PROCEDURE p() DO 0;
    CREATE TRIGGER tr BEFORE INSERT ON people FOR EACH ROW SET @a = 1`);
  const flags = [
    '--exclude',
    '*.secrets',
    ...['EMAIL', 'people.phone', `${db}.*.pl*`].flatMap((pattern) => ['--exclude-column', pattern]),
  ];
  const { stdout } = await rangesnap(['snapshot', db, '--to', tempDir(), ...flags, ...worker.flags]);
  expect(stdout).toContain(
    `The source also has these views: ${db}.v\nThe source also has these triggers: ${db}.tr\nThe source also has these routines: ${db}.p\n`,
  );
  const [url] = stdout.split('\n');
  expect(await duck(`FROM ${findTable(url, db, 'people').glob}`)).toEqual([[1], [2]]);

  const { notes } = await restoreSnapshot({ snapshot: url });
  expect(notes.map((note) => note.replace(/^.* so it /, ''))).toEqual([
    expect.stringContaining('later changes cannot be applied'),
    `With "objects": true, it would also create the views ${db}.v; triggers ${db}.tr; routines ${db}.p.`,
    'gets NULL, and loses its NOT NULL.',
    'gets NULL.',
    "gets its default, 'no, none'.",
  ]);
  expect(await tablesOf(target.url, db)).toEqual(['people']);
  expect((await storedBytes(target.url, db, 'people'))[0]).toBe('["31",null,null,"6E6F2C206E6F6E65"]');

  await expect(takeSnapshot({ tables: [db], excludeColumn: ['id'] })).rejects.toThrow(
    `id of ${db}.people is part of its key`,
  );
  await expect(takeSnapshot({ tables: [db], excludeColumn: ['emial'] })).rejects.toThrow('"emial" matches no column');
});

test('a row that an INSERT is refused for is not tried again', async () => {
  const { db, url } = await snapshotOf(
    "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20)); INSERT INTO t VALUES (1, 'secret'), (2, 'secret')",
  );
  const run = await beginRestore({ snapshot: url });
  await run.step(({ staging }) => staging.session.query(`ALTER TABLE ${staging.database('new', 0)}.t ADD UNIQUE (s)`));
  await onTarget('SET GLOBAL local_infile = OFF');
  const error = await run.load().catch((thrown) => thrown);
  await onTarget('SET GLOBAL local_infile = ON');
  expect(error).toMatchObject({
    kind: 'permanent',
    message: expect.stringContaining(`refused a row of ${db}.t (code 1062: a duplicate in a unique key).`),
  });
  expect(error.message).not.toContain('secret');
  await run.step(({ staging }) => staging.drop());
});

test('nothing that an excluded column was held to keeps its table from being restored', async () => {
  const db = await database(`CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(20) NOT NULL DEFAULT '' UNIQUE,
    nick VARCHAR(20) DEFAULT 'none', low VARCHAR(20) AS (LOWER(nick)) STORED NOT NULL UNIQUE,
    token CHAR(36) NOT NULL DEFAULT (UUID()) UNIQUE, phone TEXT, n INT, home POINT NOT NULL SRID 0, SPATIAL KEY (home),
    CONSTRAINT reachable CHECK (phone IS NOT NULL OR n > 5), CONSTRAINT short CHECK (LENGTH(phone) < 9));
    INSERT INTO t (id, email, nick, phone, n, home) VALUES (1, 'a', 'A', '1', 1, POINT(1, 1)), (2, 'b', 'B', '2', 2, POINT(2, 2))`);
  const { url } = await takeSnapshot({
    tables: [db],
    excludeColumn: ['email', 'nick', 'low', 'token', 'phone', 'home'],
  });
  const { notes } = await restoreSnapshot({ snapshot: url });
  expect(notes.map((note) => note.replace(/^.* so it /, ''))).toEqual([
    expect.stringContaining('later changes cannot be applied'),
    'gets NULL, and loses its NOT NULL and its default, which would break a unique key.',
    'gets NULL, and loses its default, which would break a unique key.',
    'gets its generated value, and loses its NOT NULL.',
    'gets its default, (uuid()).',
    'gets NULL.',
    `${db}.t loses its check reachable, which could refuse rows without phone.`,
    'gets NULL, and loses its NOT NULL and its spatial index.',
  ]);
  expect(await onTarget(`SELECT n FROM ${db}.t WHERE COALESCE(email, nick, low, phone) IS NULL`)).toHaveLength(2);
  await expect(onTarget(`UPDATE ${db}.t SET phone = '123456789'`)).rejects.toThrow("'short' is violated");
});

test('a column or a table that the user may not read is an error, not an omission', async () => {
  const db = await database('CREATE TABLE t (id INT PRIMARY KEY, hidden INT INVISIBLE); CREATE TABLE unseen (n INT)');
  const user = unique('user');
  await sql(`CREATE USER ${user}; GRANT SELECT (id) ON ${db}.t TO ${user}`);
  process.env.RANGESNAP_SOURCE_LIMITED = sourceUrl.replace('root:rangesnap', user);
  const snapshot = (pattern) => takeSnapshot({ tables: [pattern], source: 'limited' });
  await expect(snapshot(`${db}.t`)).rejects.toThrow(`may not read every column of ${db}.t`);
  await sql(`GRANT SELECT ON ${db}.t TO ${user}`);
  await expect(snapshot(db)).rejects.toThrow(
    `could miss tables unnoticed. Name each table, or run: GRANT SELECT ON \`${db}\`.*`,
  );
});

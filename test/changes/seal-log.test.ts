import { readdirSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { withGlobals } from '../support/cases.ts';
import { rangesnap } from '../support/cli.ts';
import { beginRun, copiedRun, takeRefresh, takeSnapshot } from '../support/engine.ts';
import { checkGap } from '../support/gap.ts';
import { connect, seq } from '../support/mysql.ts';
import { readJson } from '../support/read-back.ts';
import { table, useOwnSource } from '../support/sealing.ts';
import { tempDir, unique } from '../support/stack.ts';
import { grantIn, logGrant, newUser } from '../support/users.ts';

// What the log makes dirty, and what happens when it cannot be used.

const source = useOwnSource();
const { sealAfter } = source;
const whole = (tables, reason) =>
  expect.stringMatching(new RegExp(`^${tables}: read whole in the final transaction, because .*${reason}`));
const gtidModes = (...modes) => source.sql(modes.map((mode) => `SET GLOBAL gtid_mode = ${mode}`).join(';'));

test('a commit that is logged but not yet visible is caught at the floor, and left to a refresh at the ceiling', () =>
  checkGap(source));

test('and so it is with GTIDs', async () => {
  await withGlobals(source.url, ['enforce_gtid_consistency=ON'], async () => {
    await gtidModes('OFF_PERMISSIVE', 'ON_PERMISSIVE', 'ON');
    await checkGap(source).finally(() => gtidModes('ON_PERMISSIVE', 'OFF_PERMISSIVE', 'OFF'));
  });
});

test('statements that cannot touch our tables cost nothing, across rotations and a change of checksums', async () => {
  const other = unique('other');
  const { work, notes } = await sealAfter(
    table('t'),
    `CREATE USER ${other}; GRANT SELECT ON t TO ${other}; CREATE DATABASE ${other}; FLUSH BINARY LOGS;
     BEGIN; UPDATE t SET n = 0 WHERE id = 1; SAVEPOINT s; DELETE FROM t WHERE id = 2; COMMIT; ANALYZE TABLE t;
     SET GLOBAL binlog_checksum = NONE; UPDATE t SET n = 0 WHERE id = 3; SET GLOBAL binlog_checksum = CRC32;
     USE ${other}; CREATE TABLE t LIKE $db.t; INSERT INTO t VALUES (9, 9, ''); TRUNCATE t; DROP DATABASE ${other}`,
  );
  expect([notes, work]).toMatchObject([[], { dirtyKeys: 3, rowsReread: 2, partsRewritten: 1 }]);
});

test('compressed transactions, partial JSON and minimal images are all pinned to keys', async () => {
  const { work, notes } = await sealAfter(
    `CREATE TABLE t (a JSON, b JSON, pad LONGTEXT, x INT, y VARCHAR(9), PRIMARY KEY (x, y)); CREATE TABLE ids (i INT PRIMARY KEY);
     INSERT INTO ids VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9);
     INSERT INTO t SELECT '{}', JSON_OBJECT('s', 'old', 'pad', REPEAT('w', 400)), '', a.i, b.i FROM ids a, ids b`,
    `SET binlog_transaction_compression = ON; UPDATE t SET pad = REPEAT(SHA2(y, 256), 9000) WHERE x = 1;
     SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = MINIMAL;
     UPDATE t SET b = JSON_SET(b, '$.s', 'new') WHERE x = 2; UPDATE t SET y = 'moved' WHERE x = 3 AND y = '3';
     SET binlog_transaction_compression = OFF; UPDATE t SET pad = REPEAT('x', 17e6) WHERE x = 4 AND y = '4'`,
  );
  expect([notes, work]).toMatchObject([[], { dirtyKeys: 21, rowsReread: 20 }]);
});

test.each([
  [
    'a write through a trigger, logged as a statement',
    'CREATE TABLE $db_x.via (i INT); CREATE TRIGGER $db_x.g AFTER INSERT ON $db_x.via FOR EACH ROW UPDATE $db.t SET n = 0; SET binlog_format = STATEMENT; INSERT INTO $db_x.via VALUES (1)',
    '(t, u|u, t)',
    'logged as a statement',
  ],
  [
    'a minimal insert that leaves a key to its default',
    'SET binlog_row_image = MINIMAL; INSERT INTO u (n) VALUES (1)',
    'u',
    'lacks a part of a key',
  ],
  ['a TRUNCATE from another database', 'USE $db_x; TRUNCATE $db.t', 't', 'a DDL'],
  [
    'a new column',
    'ALTER TABLE t ADD first INT DEFAULT 7 FIRST; UPDATE t SET n = 0 WHERE id = 1',
    't',
    'its schema changed',
  ],
  [
    'an online schema change',
    'CREATE TABLE $db_x.t LIKE t; INSERT INTO $db_x.t SELECT id, -n, note FROM t; RENAME TABLE t TO $db_x.old, $db_x.t TO t',
    't',
    'a DDL',
  ],
  ['a new table', table('v'), 'v', 'it appeared'],
])('%s makes a table be read whole', async (_, changes, tables, reason) => {
  const { notes } = await sealAfter(
    `${table('t')} ${table('u')} ALTER TABLE u ALTER id SET DEFAULT -1`,
    `CREATE DATABASE $db_x; ${changes}`,
  );
  expect(notes).toEqual([whole(tables, reason)]);
});

test('a table that changes its schema before it is copied is read whole too, and a dropped one is named', async () => {
  const db = await source.database(`${table('t', 1000)} ${table('u')} ${table('gone')}`);
  const run = await beginRun({ tables: [db], ranges: 3, minRangeRows: 1 });
  await source.sql(`USE ${db}; ALTER TABLE t DROP n; ALTER TABLE u MODIFY n BIGINT; DROP TABLE gone`);
  const result = await (await run.copy()).finish();
  await source.expectSame(result, db);
  expect(result).toMatchObject({
    tables: 2,
    notes: [expect.stringContaining('schema changed'), `${db}.gone: left out, because it was dropped or renamed.`],
  });
});

test('so is one whose key gets a type that refuses the boundaries', async () => {
  const db = await source.database(
    `CREATE TABLE t (k CHAR(36) PRIMARY KEY); INSERT INTO t SELECT MD5(i) FROM ${seq(100)}`,
  );
  const run = await beginRun({ tables: [db], ranges: 3, minRangeRows: 1 });
  await source.sql(`USE ${db}; TRUNCATE t; ALTER TABLE t MODIFY k DATE; INSERT INTO t VALUES ('2020-01-01')`);
  await source.expectSame(await (await run.copy()).finish(), db);
});

test('a table that is swapped in just before the view opens is not read as empty', async () => {
  const db = await source.database(`${table('a')} ${table('t')}`);
  const run = await copiedRun({ tables: [db] });
  const other = await source.database(table('t', 7));
  source.proxy.hold(/START TRANSACTION READ ONLY/, () =>
    source.sql(`RENAME TABLE ${db}.t TO ${other}.old, ${other}.t TO ${db}.t`),
  );
  await source.expectSame(await run.finish(), db);
});

test('an XA transaction that was prepared before the floor dirties everything when it commits', async () => {
  const db = await source.database(table('t'));
  const xa = await connect(source.url);
  await xa.query(`XA START 'x'; DELETE FROM ${db}.t WHERE id = 1; XA END 'x'; XA PREPARE 'x'`);
  const run = await copiedRun({ tables: [db] });
  await xa.query(`XA COMMIT 'x'; XA START 'y'; DELETE FROM ${db}.t WHERE id = 2; XA END 'y'; XA PREPARE 'y'`);
  const result = await run.finish();
  await source.expectSame(result, db);
  expect(result.notes).toEqual([whole('.*', 'XA')]);

  const later = await copiedRun({ tables: [db] });
  await xa.query(`XA ROLLBACK 'y'; XA START 'z'; DELETE FROM ${db}.t WHERE id = 3; XA END 'z'; XA PREPARE 'z'`);
  await later.follow();
  await xa.query("XA COMMIT 'z'");
  await xa.end();
  expect(await later.finish()).toMatchObject({ notes: [], rows: 98 });
});

test('cascades are followed through tables outside the snapshot, and only when they can have fired', async () => {
  const outside = await source.database(
    `${table('top')} ${table('middle', 100, 'FOREIGN KEY (n) REFERENCES top (id) ON DELETE CASCADE')}`,
  );
  const setup = `${table('child', 50, `FOREIGN KEY (n) REFERENCES ${outside}.middle (id) ON DELETE SET NULL ON UPDATE CASCADE`)}
    ${table('tree', 100, 'FOREIGN KEY (n) REFERENCES tree (id) ON DELETE CASCADE')}`;
  expect(
    (await sealAfter(setup, `UPDATE ${outside}.middle SET note = ''; UPDATE tree SET note = '' WHERE id = 1`)).notes,
  ).toEqual([]);
  const changes = `UPDATE ${outside}.middle SET id = -1 WHERE id = 9`;
  expect((await sealAfter(setup, changes)).notes).toEqual([]);
  await source.sql(`UPDATE ${outside}.middle SET id = 9 WHERE id = -1`);
  const deletes = `DELETE FROM ${outside}.top WHERE id = 5; UPDATE tree SET n = 1 WHERE id = 2; DELETE FROM tree WHERE id = 1`;
  const { notes, db } = await sealAfter(setup, deletes);
  expect(notes).toEqual([whole('child', 'middle, and the run cannot tell which rows')]);

  const user = await newUser([`SELECT ON ${db}.*`, `SELECT ON ${outside}.middle`, logGrant], { server: source.url });
  await source.sql(`CREATE TABLE ${db}.keyless (n INT); CREATE TABLE ${db}.sets (s SET('a') PRIMARY KEY);
    CREATE TABLE ${db}.of_sets (id INT PRIMARY KEY, s SET('a'), FOREIGN KEY (s) REFERENCES sets (s) ON DELETE CASCADE)`);
  const { stdout } = await rangesnap(['plan', db], { env: { RANGESNAP_SOURCE: user.url } });
  expect(stdout).toMatch(
    /Binary log: usable, kept for 30d.\n.*child: read whole in the final transaction, because .*top, which .* may not read/,
  );
  expect(stdout).toMatch(/keyless: .* if written during the run, because it has no key/);
  expect(stdout).toMatch(/of_sets: .* if written during the run, because changes to .*sets cascade to it by values/);
  expect(stdout).not.toMatch(/tree: read/);
});

test('with no usable log a run says so first and is serial; past the limit it is refused; the three grants cure that', async () => {
  const db = await source.database(table('t'));
  process.env.RANGESNAP_SOURCE_READER = (await newUser([`SELECT ON ${db}.*`], { server: source.url })).url;
  const input = { tables: [db], source: 'reader' };
  const unseen = expect.stringContaining('may not see triggers');
  const run = await beginRun(input);
  expect([run.jobs, run.inspection.notes]).toEqual([[], [whole('.*', 'may not read the binary log'), unseen]]);
  await source.sql(`DELETE FROM ${db}.t WHERE id = 1`);
  await source.expectSame(await run.finish(), db);

  const refusal = await beginRun({ ...input, maxSerialSize: '1KB' }).catch((error) => error);
  expect(refusal.kind).toBe('usage');
  expect(refusal.messageFor('command')).toMatch(/--max-serial-size is 1.0 KB.*per-range/);
  await source.sql(grantIn(refusal.message));
  expect(await takeSnapshot({ ...input, maxSerialSize: '1KB' })).toMatchObject({
    notes: [unseen],
    work: { rowsReread: 0 },
  });
});

test('an engine whose writes the log may lack is refused by name, unless per-range', async () => {
  const db = await source.database('CREATE TABLE old (id INT NOT NULL) ENGINE = CSV');
  await expect(beginRun({ tables: [db] })).rejects.toThrow(`and not ${db}.old (CSV)`);
  expect((await takeSnapshot({ tables: [db], consistency: 'per-range' })).consistency).toBe('per-range');
});

test('a write that bypasses the log fails the count', async () => {
  const sealing = sealAfter(table('t'), 'SET sql_log_bin = 0; DELETE FROM t WHERE id = 1');
  await expect(sealing).rejects.toMatchObject({
    kind: 'verification',
    message: expect.stringContaining('sql_log_bin'),
  });
});

test('a damaged event fails its checksum', async () => {
  const db = await source.database(table('t'));
  const run = await copiedRun({ tables: [db] });
  await source.sql(`UPDATE ${db}.t SET note = 'spoil me' WHERE id = 1`);
  source.proxy.onReply = (chunk) => void (chunk.includes('spoil me') && chunk[chunk.indexOf('spoil me')]++);
  await expect(run.follow()).rejects.toMatchObject({
    kind: 'transient',
    message: expect.stringContaining('fails its checksum'),
  });
  source.proxy.onReply = undefined;
  await source.expectSame(await run.finish(), db);
});

const purge = async () => {
  await source.sql('FLUSH BINARY LOGS');
  await source.sql(`PURGE BINARY LOGS TO '${(await source.sql('SHOW BINARY LOG STATUS'))[0][0]}'`);
};

test('a seal goes on from a checkpoint, so the log before that may be purged; one that is needed is named', async () => {
  const db = await source.database(table('t'));
  const [followed, late] = [await copiedRun({ tables: [db] }), await copiedRun({ tables: [db] })];
  await source.sql(`DELETE FROM ${db}.t WHERE id = 1; FLUSH BINARY LOGS`);
  await followed.follow();
  await followed.follow();
  expect(readdirSync(`${followed.work}/follow`)).toEqual(['1.json']);
  const [[file]] = await source.sql(`DELETE FROM ${db}.t WHERE id = 2; SHOW BINARY LOG STATUS`);
  await source.sql(`PURGE BINARY LOGS TO '${file}'`);
  expect(await followed.finish()).toMatchObject({ rows: 98, notes: [], work: { dirtyKeys: 2 } });
  expect(await late.finish()).toMatchObject({ rows: 98, notes: [whole('.*', 'binlog.\\d+ was purged')] });
});

test.each([
  ['purged', purge, 'was purged'],
  // The log ends where it did before, in a file of the same name.
  ['reset', () => source.sql('DO SLEEP(1); RESET BINARY LOGS AND GTIDS'), 'was reset'],
])('a refresh whose log was %s says so and copies everything in parallel', async (_, lose, reason) => {
  const [db, to] = [await source.database(table('t', 1000)), tempDir()];
  await source.sql('RESET BINARY LOGS AND GTIDS');
  await takeSnapshot({ tables: [db], to, ranges: 3, minRangeRows: 1 });
  await source.sql(`DELETE FROM ${db}.t WHERE id = 1`);
  await lose();
  const result = await takeRefresh({ destination: to, ifChanged: true });
  await source.expectSame(result, db);
  expect(result).toMatchObject({
    kind: 'snapshot',
    ranges: 3,
    work: { rowsReread: 0 },
    notes: [expect.stringContaining(reason)],
  });
  expect(readJson(result.url, 'manifest.json').base).toBeUndefined();
});

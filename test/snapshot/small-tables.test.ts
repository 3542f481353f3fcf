import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { serverProgram } from '../../dist/dev/tools.js';
import { givingWay, GaveWay, slowWatchNotes, touchTables } from '../../engine/mysql/give-way.ts';
import { findEndpoint } from '../../engine/mysql/endpoint.ts';
import { Privileges } from '../../engine/mysql/privileges.ts';
import { withSession } from '../../engine/mysql/session.ts';
import { parseGrants } from '../../engine/mysql/show-grants.ts';
import { smallInSeal } from '../../engine/snapshot/probe/small-in-seal.ts';
import { Sealer } from '../../engine/snapshot/seal/seal.ts';
import { startRangesnap } from '../support/cli.ts';
import { beginRefresh, beginRun, layouts, takeRefresh, takeSnapshot } from '../support/engine.ts';
import { expectMirrored } from '../support/iceberg.ts';
import { database, ownMysql, seq } from '../support/mysql.ts';
import { duck, expectSameRows, findTable, localCopy } from '../support/read-back.ts';
import { tablesOf } from '../support/round-trip.ts';
import { startS3Proxy } from '../support/s3-proxy.ts';
import { table, useOwnSource } from '../support/sealing.ts';
import { s3Prefix, tempDir, until } from '../support/stack.ts';
import { preparing } from '../support/tcp-proxy.ts';

// Runs of so many small tables that the seal reads them, and no job copies them.

const source = useOwnSource();
const defaults = { ...smallInSeal };
let s3;
beforeAll(async () => void Object.assign(process.env, (s3 = await startS3Proxy()).env));
afterAll(() => s3.stop());

const tables = (count) =>
  Array.from(
    { length: count },
    (_, nth) => `CREATE TABLE t${nth} (id INT PRIMARY KEY, n INT, note TEXT);
      INSERT INTO t${nth} VALUES (1, ${nth}, 'a'), (2, ${nth}, NULL);`,
  ).join('');

/** Returns the text of all that `work` sends to the source, and the result of `work`. */
async function sentDuring(work) {
  const sent = [];
  const { onRequest } = source.proxy;
  source.proxy.onRequest = (bytes, ...rest) => (sent.push(bytes.toString('latin1')), onRequest(bytes, ...rest));
  try {
    const result = await work(sent);
    return [sent.join('\n'), result];
  } finally {
    source.proxy.onRequest = onRequest;
  }
}

describe('with the default limits', () => {
  let db;
  beforeAll(async () => void (db = await source.database(tables(500))));

  test('each of 500 tables is read once and never counted, with no job and no note', async () => {
    const requestsBefore = s3.calls.length;
    const run = await beginRun({ tables: [db], to: s3Prefix() });
    expect(run.jobs).toEqual([]);
    const [sent, result] = await sentDuring(() => run.finish());
    expect(sent.match(/SELECT `id`, `n`, `note` FROM/g)).toHaveLength(500);
    expect(sent).not.toMatch(/COUNT\(\*\) FROM|SUM\(1\)/);
    expect((s3.calls.length - requestsBefore) / 500).toBeLessThan(4);
    expect(result).toMatchObject({
      rows: 1000,
      sourceRowsRead: 1000,
      notes: [],
      readWhole: [],
      work: { rowsRead: 1000, rowsReread: 0 },
    });
    const found = await duck(`SELECT regexp_extract(filename, '/t(\\d+)/', 1)::INT AS t, n, id
      FROM read_parquet('${await localCopy(result.url)}/data/*/*/*.parquet', filename = true) ORDER BY t, id`);
    expect(found).toEqual(Array.from({ length: 500 }, (_, nth) => [1, 2].map((id) => [nth, nth, id])).flat());
  });

  const countLine = /^read changes · [1-9]\d*\/500 tables/m;

  /**
   * Starts rangesnap, and slows the seal's reads until rangesnap has printed a count of finished tables. The command
   * fetches that count only every few seconds, and would miss a seal that ran at full speed.
   */
  function startWithSlowReads(args) {
    const command = startRangesnap(args, { env: { RANGESNAP_SOURCE: source.proxy.url } });
    const delayNextRead = () =>
      source.proxy.hold(preparing('SELECT '), async () => {
        if (countLine.test(command.output.stderr)) return;
        await sleep(200);
        delayNextRead();
      });
    delayNextRead();
    return command;
  }

  test("the command's progress counts the tables that the seal has read", async () => {
    const command = startWithSlowReads(['snapshot', db, '--to', tempDir(), '--local']);
    expect(await command.done).toMatchObject({ code: 0, stderr: expect.stringMatching(countLine) });
  });

  test("a live mirror's command counts the tables that its first copy has read", async () => {
    const { child, output, done } = startWithSlowReads(['mirror', db, '--to', tempDir(), '--every', '1s', '--local']);
    try {
      await until('the first snapshot', () => output.stderr.includes(' behind') || child.exitCode !== null, 600_000);
      expect(output.stderr).toMatch(countLine);
    } finally {
      child.kill('SIGKILL');
      await done;
    }
  });

  test('the seal stops counting tables once it has read every small table', async () => {
    const run = await beginRun({ tables: [db], to: tempDir() });
    const progress = await run.step(async (opened) => {
      const sealer = new Sealer(opened, 2 ** 28);
      await sealer.seal();
      return sealer.progress;
    });
    expect(progress).toMatchObject({ rows: 1000 });
    expect(progress).not.toHaveProperty('tablesDone');
  });

  test('a refresh notices a DDL that bypassed the binary log', async () => {
    const destination = tempDir();
    await takeSnapshot({ tables: [db], to: destination });
    await source.sql(`SET sql_log_bin = 0; ALTER TABLE ${db}.t7 ADD KEY added_later (n)`);
    const { url } = await takeRefresh({ destination });
    expect(findTable(url, db, 't7').index.schema.createTable).toContain('added_later');
  });

  test('a long read touches its tables only while a statement waits, and then gives way', async () => {
    const names = Array.from({ length: 500 }, (_, nth) => ({ database: db, table: `t${nth}` }));
    await withSession({ endpoint: findEndpoint('source') }, undefined, async (session) => {
      await session.query('START TRANSACTION');
      await touchTables(session, names);
      await sentDuring(async (sent) => {
        const reading = givingWay(session, names, () => session.query('DO SLEEP(60)')).catch((error) => error);
        await until('three looks', () => sent.filter((text) => text.includes('PROCESSLIST')).length >= 3);
        expect(sent.join()).not.toContain('LIMIT 0');
        await source.sql(`SET lock_wait_timeout = 30; ALTER TABLE ${db}.t499 COMMENT 'altered'`);
        expect(await reading).toBeInstanceOf(GaveWay);
        expect(sent.find((text) => text.includes('LIMIT 0'))).toMatch(/^[^)]*`t499`/);
      });
    });
  });
});

describe.each(layouts)('in %s', (layout, { begin }) => {
  async function expectSame(run, db) {
    const result = await run.finish();
    if (layout !== 'a mirror') return source.expectSame(result, db);
    for (const name of await tablesOf(source.url, db))
      await expectMirrored(run.ref.destination, db, name, { source: source.url });
  }
  beforeAll(() => void (smallInSeal.leastTables = 5));
  afterAll(() => void Object.assign(smallInSeal, defaults));
  const copiedBy = (run) => run.jobs.reduce((count, job) => count + job.tables - (job.idle?.length ?? 0), 0);

  test('small tables that are written, cascaded to, altered, emptied, grown and dropped are exact', async () => {
    const child = table('child', 100, 'FOREIGN KEY (n) REFERENCES t9 (id) ON DELETE CASCADE');
    const db = await source.database(`${tables(10)} INSERT INTO t9 SELECT i + 3, 0, '' FROM ${seq(200)};
      INSERT INTO t9 VALUES (0, 0, ''); INSERT IGNORE INTO t9 VALUES (3, 0, ''); ${child}
      CREATE TABLE keyless SELECT 1 AS n; CREATE TABLE no_rows (id INT PRIMARY KEY)`);
    const to = tempDir();
    const run = await begin({ tables: [db], to });
    expect(copiedBy(run)).toBe(1);
    await run.copy();
    await source.sql(`USE ${db}; ALTER TABLE t1 MODIFY n BIGINT; DROP TABLE t2; UPDATE t3 SET n = 0 WHERE id = 1;
      TRUNCATE t4; INSERT INTO keyless VALUES (2); DELETE FROM t9 WHERE id = 5;
      INSERT INTO t5 SELECT i + 10, i, MD5(RAND()) FROM ${seq(50_000)};
      SET sql_log_bin = 0; ALTER TABLE t6 ADD unlogged INT DEFAULT 6; DELETE FROM t7 WHERE id = 1`);
    await expectSame(run, db);
    await source.sql(`USE ${db}; DELETE FROM t9 WHERE id = 6; DELETE FROM t0 WHERE id = 1; TRUNCATE t8`);
    await expectSame(await (await beginRefresh({ destination: to })).copy(), db);
  });

  test('a table that is larger than its statistics say is split and copied as usual', async () => {
    const db = await source.database(`${tables(6)}
      CREATE TABLE long_one (id INT PRIMARY KEY) STATS_AUTO_RECALC = 0; ANALYZE TABLE long_one;
      CREATE TABLE wide_one (id INT PRIMARY KEY, note LONGTEXT) STATS_AUTO_RECALC = 0; ANALYZE TABLE wide_one;
      INSERT INTO long_one SELECT i FROM ${seq(20_000)}; INSERT INTO wide_one VALUES (1, REPEAT('x', 1000000));
      FLUSH TABLES long_one, wide_one`);
    const run = await begin({ tables: [db], minRangeRows: 5000, ranges: 4 });
    expect(run.jobs.filter(({ label }) => label.includes('long_one range')).length).toBeGreaterThan(1);
    expect((await run.copy()).sourceRowsRead).toBe(20_001);
    await expectSame(run, db);
  });

  test('the tables beyond the limit are copied by jobs', async () => {
    const db = await source.database(tables(10));
    smallInSeal.mostTables = 6;
    try {
      const run = await begin({ tables: [db] });
      expect(copiedBy(run)).toBe(4);
      await run.copy();
      await expectSame(run, db);
    } finally {
      smallInSeal.mostTables = defaults.mostTables;
    }
  });

  test('an excluded column that is renamed onto a copied one is not read', async () => {
    const db = await source.database(`${tables(6)} ALTER TABLE t3 ADD secret TEXT; UPDATE t3 SET secret = 'hush'`);
    const run = await (await begin({ tables: [db], excludeColumn: ['secret'] })).copy();
    await source.sql(`ALTER TABLE ${db}.t3 DROP note, CHANGE secret note TEXT`);
    await expect(run.seal()).rejects.toThrow('excluded or masked values may be in');
    expect(await duck(`SELECT file FROM glob('${run.ref.destination}/**/*.parquet')`)).toEqual([]);
  });
});

test('a run without a seal copies its small tables', async () => {
  smallInSeal.leastTables = 5;
  try {
    const db = await source.database(tables(6));
    const { url } = await takeSnapshot({ tables: [db], consistency: 'per-range' });
    expect(await expectSameRows(url, db, 't5', source.url)).toBe(2);
  } finally {
    Object.assign(smallInSeal, defaults);
  }
});

test('a user without PROCESS is told when a DDL may wait long for a run of many tables', () => {
  const notesFor = (tables, privilege) =>
    slowWatchNotes(
      tables,
      new Privileges(parseGrants([`GRANT ${privilege} ON *.* TO `.concat('`u`@`%`')]).rights, true),
    );
  expect(notesFor(20_000, 'SELECT')).toEqual([expect.stringMatching(/20,000 tables.* 8 seconds.*PROCESS/)]);
  expect([notesFor(20_000, 'SELECT, PROCESS'), notesFor(2000, 'SELECT')]).toEqual([[], []]);
});

test('MariaDB copies a small table of 600 text columns beside other small tables', async () => {
  const server = await ownMysql({ program: serverProgram('mariadb'), durability: 'none' });
  try {
    const columns = Array.from({ length: 600 }, (_, nth) => `c${nth} VARCHAR(3) CHARSET latin1`);
    const db = await database(
      `${tables(2)} CREATE TABLE wide (id INT PRIMARY KEY, ${columns}); INSERT INTO wide (id) VALUES (1)`,
      server.url,
    );
    process.env.RANGESNAP_SOURCE_MARIADB = server.url;
    expect(await takeSnapshot({ tables: [db], source: 'mariadb' })).toMatchObject({ tables: 3, rows: 5 });
  } finally {
    await server.stop();
  }
});

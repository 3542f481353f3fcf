import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { rangesnapJson } from '../support/cli.ts';
import { copiedRun, takeRefresh, takeSnapshot } from '../support/engine.ts';
import { connect, database, seq, sql } from '../support/mysql.ts';
import { duck, expectSameRows, findTable } from '../support/read-back.ts';
import { table } from '../support/sealing.ts';
import { tempDir } from '../support/stack.ts';
import { startMysqlProxy } from '../support/tcp-proxy.ts';

// How much a seal and its patches do, and how they keep out of the application's way.

async function sealed(db, changes, input = {}, memory = undefined) {
  const run = await copiedRun({ tables: [db], minRangeRows: 1, ...input }, memory);
  await sql(`USE ${db}; ${changes}`);
  await run.seal();
  const objects = readdirSync(run.work, { recursive: true }).length;
  const result = await run.finish();
  await expectSameRows(result.url, db, 't');
  return { ...result, objects };
}

test('ten times the transactions on the same keys make no more objects, and no more rows read', async () => {
  const db = await database(table('t', 1000));
  const updates = (times) =>
    Array.from({ length: 20 * times }, (_, nth) => `UPDATE t SET n = n + 1 WHERE id = ${50 * (nth % 20)}`).join(';');
  const [few, many] = [await sealed(db, updates(1), { ranges: 4 }), await sealed(db, updates(10), { ranges: 4 })];
  expect(many.work.events).toBeGreaterThanOrEqual(1000);
  for (const result of [few, many]) {
    expect(result).toMatchObject({
      objects: few.objects,
      sourceRowsRead: 1020,
      work: { dirtyKeys: 20, bytesSpilled: few.work.bytesSpilled },
    });
  }
});

test('keys that outgrow memory spill, and each row is still fetched once', async () => {
  const db = await database(table('t', 12_000));
  const changes =
    'UPDATE t SET n = n + 1 WHERE id % 3 = 0; UPDATE t SET n = n + 1 WHERE id % 6 = 0; DELETE FROM t WHERE id % 12 = 1';
  const { work } = await sealed(db, changes, { ranges: 2 }, 2 ** 19);
  expect(work).toMatchObject({ dirtyKeys: 5000, rowsReread: 4000 });
  expect(work.bytesSpilled).toBeGreaterThan(20_000);
});

test('a range where most rows are dirty is read whole, and the others are left alone', async () => {
  const db = await database(table('t', 1000));
  const { work, ranges } = await sealed(db, 'UPDATE t SET n = 0 WHERE id < 200 AND id % 10 > 0', { ranges: 4 });
  expect([ranges, work]).toMatchObject([4, { dirtyKeys: 180, partsRewritten: 0 }]);
  expect(work.rowsReread).toBeGreaterThan(200);
  expect(work.rowsReread).toBeLessThan(300);
});

test('a patch copies an untouched row group as it is, with its statistics and originals', async () => {
  const db =
    await database(`SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, day DATE, price DECIMAL(30, 2), pad LONGTEXT);
    INSERT INTO t SELECT i, IF(i % 7, DATE'2020-01-01' + INTERVAL i DAY, '0000-00-00'), i * 1e20 + 0.01, REPEAT(SHA2(i, 256), 1600) FROM ${seq(700)}`);
  const to = tempDir();
  const before = await takeSnapshot({ tables: [db], to });
  await sql(`DELETE FROM ${db}.t WHERE id = 0`);
  const after = await takeRefresh({ destination: to });
  await expectSameRows(after.url, db, 't');
  await rangesnapJson(['verify', after.url, '--deep']);

  const chunksOf = async ({ url }) => {
    const { glob, data, index } = findTable(url, db, 't');
    const bytes = readFileSync(join(data, index.ranges[0].parts[0].file));
    const chunks = await duck(
      `SELECT data_page_offset::INT, total_compressed_size::INT, stats_min_value, stats_max_value, stats_null_count FROM parquet_metadata(${glob})`,
    );
    return chunks.map(([start, size, ...statistics]) =>
      JSON.stringify([bytes.toString('base64', start, start + size), statistics]),
    );
  };
  const [old, now] = [await chunksOf(before), await chunksOf(after)];
  expect(old.map((chunk) => now.includes(chunk))).toEqual([...Array(4).fill(false), ...Array(8).fill(true)]);
  expect(findTable(after.url, db, 't').index.ranges[0].parts).toMatchObject([{ rows: 699, originals: 99 }]);
});

/** A copied run whose seal stops, inside its transaction, until `meanwhile` is done. */
async function withStalledSeal(meanwhile, use) {
  const [db, proxy] = [await database(`${table('t')} ${table('u')}`), await startMysqlProxy()];
  process.env.RANGESNAP_SOURCE_STALLED = proxy.url;
  const run = await copiedRun({ tables: [db], source: 'stalled' });
  let done;
  proxy.hold(/SELECT (COUNT|COALESCE\(SUM)\(/, () => (done = meanwhile(db)));
  await use(run, () => done);
  const result = await run.finish();
  for (const name of ['t', 'u']) await expectSameRows(result.url, db, name);
  proxy.stop();
}

test('a seal gives way to an ALTER, so that the application waits for under 3 s, and its next attempt has the new schema', async () => {
  // The server itself gives up the query that queues behind the ALTER after 3 s.
  const alter = async (db) => {
    const [ddl, application] = [await connect(), await connect()];
    const altered = ddl
      .query(`SET lock_wait_timeout = 3; ALTER TABLE ${db}.u ADD c INT DEFAULT 1`)
      .finally(() => ddl.end());
    await application
      .query(`SET lock_wait_timeout = 3; DO SLEEP(0.2); UPDATE ${db}.u SET n = 0`)
      .finally(() => application.end());
    await altered;
  };
  await withStalledSeal(
    (db) => alter(db).catch((error) => error),
    async (run, outcome) => {
      await expect(run.seal()).rejects.toMatchObject({
        kind: 'transient',
        message: expect.stringContaining('gave way'),
      });
      expect(await outcome()).toBeUndefined();
    },
  );
});

test('a seal has a deadline', async () => {
  await withStalledSeal(
    () => new Promise(() => {}),
    (run) => expect(run.seal(1500)).rejects.toThrow('The seal did not end within 1.5s'),
  );
});

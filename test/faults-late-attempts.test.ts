import { beforeAll, expect, test } from '@jest/globals';
import { JobCopy } from '../engine/copy/copy-job.ts';
import { inRun } from '../engine/run.ts';
import { beginRun, scope } from './support/engine.ts';
import { database, orders } from './support/mysql.ts';
import { expectExact, filesUnder } from './support/runs.ts';

// A worker that wakes up is soon stopped by the SDK's own timer. These attempts are never stopped.

const rows = 20_000;
const megabyte = 2 ** 20;
const databases = {};
beforeAll(async () => {
  databases['a key'] = await orders(rows);
  databases['no key'] = await database(`CREATE TABLE t AS SELECT * FROM ${databases['a key']}.t`);
});

test.each(['a key', 'no key'])('attempts that race with parts of different sizes, on a table with %s', async (kind) => {
  const run = await beginRun({ tables: [databases[kind]] });
  const attempt = (memory) => inRun(run.ref, scope, (opened) => new JobCopy(opened, run.jobs[0], memory).copy());
  const results = await Promise.all([1, 1.3, 1.7].map((share) => attempt(share * megabyte)));
  expect(results.map((result) => result.rows)).toEqual([[rows], [rows], [rows]]);
  expect(results.reduce((sum, result) => sum + result.sourceRowsRead, 0)).toBeGreaterThan(rows);
  run.rows[0] = rows;
  await run.verify();
  await expectExact((await run.publish()).url, databases[kind]);
});

test('an attempt that writes its whole range after the manifest litters only _work', async () => {
  const run = await beginRun({ tables: [databases['a key']] });
  let published;
  const finish = async () => (await run.copy()).verify().then(run.publish);
  const late = await inRun(run.ref, scope, (opened) => {
    // Its first upload lasts until another attempt has finished the snapshot.
    const put = opened.store.put.bind(opened.store);
    opened.store.put = (...args) => (published ??= finish()).then(() => put(...args));
    return new JobCopy(opened, run.jobs[0], megabyte).copy();
  });
  const { url } = await published;
  expect(late).toEqual({ rows: [rows], sourceRowsRead: rows });
  expect(filesUnder(run.work)).toContain('receipts/0-0-0.json');
  await expectExact(url, databases['a key']);

  expect(await run.publish()).toMatchObject({ url, rows });
  expect(filesUnder(`${run.ref.destination}/_work`)).toEqual([]);
  await expectExact(url, databases['a key']);
});

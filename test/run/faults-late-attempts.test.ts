import { beforeAll, expect, test } from '@jest/globals';
import { inRun } from '../../engine/run/run.ts';
import { JobCopy } from '../../engine/snapshot/copy/copy-job.ts';
import { beginRun, scope } from '../support/engine.ts';
import { database, orders } from '../support/mysql.ts';
import { attemptsIn, expectExact, filesUnder } from '../support/runs.ts';

// A worker that wakes up is soon stopped by the SDK's own timer. These attempts are never stopped.

const rows = 20_000;
const megabyte = 2 ** 20;
const databases = {};
beforeAll(async () => {
  databases['a key'] = await orders(rows);
  databases['no key'] = await database(`CREATE TABLE t AS SELECT * FROM ${databases['a key']}.t`);
});

/** An attempt at a run's one range, each of whose uploads waits for `before(how many it has begun)`. */
function attempt(run, memory, before = () => {}) {
  let uploads = 0;
  return inRun(run.ref, scope, (opened) => {
    const put = opened.store.put.bind(opened.store);
    opened.store.put = async (...args) => {
      await before(++uploads);
      return put(...args);
    };
    return new JobCopy(opened, run.jobs[0], memory).copy();
  });
}

async function publish(run) {
  run.rows[0] = rows;
  return (await run.finish()).url;
}

test("an attempt that loses a step goes on from the winner's last key, not from its own", async () => {
  const run = await beginRun({ tables: [databases['a key']] });
  // The winner fixes one smaller part, and dies.
  const winner = () =>
    expect(attempt(run, megabyte, (upload) => upload > 1 && Promise.reject(new Error('died')))).rejects.toThrow('died');
  const loser = await attempt(run, 2 * megabyte, (upload) => upload === 1 && winner());
  expect(loser.rows).toEqual([rows]);
  expect(attemptsIn(await expectExact(await publish(run), databases['a key']))).toBe(2);
});

test('of two attempts at a table with no key, only the parts of one are published', async () => {
  const run = await beginRun({ tables: [databases['no key']] });
  const loser = await attempt(run, 2 * megabyte, (upload) => upload === 1 && attempt(run, megabyte));
  expect(loser).toEqual({ rows: [rows], sourceRowsRead: rows });
  expect(attemptsIn(await expectExact(await publish(run), databases['no key']))).toBe(1);
});

test('an attempt that writes its whole range after the manifest litters only _work', async () => {
  const run = await beginRun({ tables: [databases['a key']] });
  let url;
  const finish = async () => (url = await attempt(run, megabyte).then(() => publish(run)));
  const late = await attempt(run, megabyte, (upload) => upload === 1 && finish());
  expect(late).toEqual({ rows: [rows], sourceRowsRead: rows });
  expect(filesUnder(run.work)).toContain('receipts/0-0-0.json');
  await expectExact(url, databases['a key']);

  expect(await run.publish()).toMatchObject({ url, rows });
  expect(filesUnder(`${run.ref.destination}/_work`)).toEqual([]);
  await expectExact(url, databases['a key']);
});

import { spawn } from 'node:child_process';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { limits } from '../../contract/limits.ts';
import { main } from '../support/cli.ts';
import { database, ownMysql, seq, sql } from '../support/mysql.ts';
import { duck } from '../support/read-back.ts';
import { expectExact, expectNoManifest, failureOf, filesUnder, historiesOf, kept, startRun } from '../support/runs.ts';
import { tempDir, unique } from '../support/stack.ts';

// `npm run test:scale`. RANGESNAP_TEST_SCALE=0.01 runs the first two tests at a hundredth of their size.
const scale = Number(process.env.RANGESNAP_TEST_SCALE ?? 1);
const [ranges, tables] = [10_000 * scale, 2000 * scale].map(Math.ceil);

const [taskQueue, root] = [unique('queue'), tempDir()];
let server, worker;
beforeAll(async () => {
  server = kept(await ownMysql());
  // Not `startWorker`, whose time limit is shorter than these tests.
  worker = spawn(process.execPath, [main, 'worker', '--task-queue', taskQueue, '--allow', root, '--threads', '4'], {
    env: { ...process.env, RANGESNAP_SOURCE: server.url },
    stdio: ['ignore', 'ignore', 'inherit'],
  });
});
afterAll(() => worker?.kill('SIGKILL'));

const largestPayload = (value) => {
  if (ArrayBuffer.isView(value)) return value.length;
  if (!value || typeof value !== 'object') return 0;
  return Object.values(value).reduce((most, inner) => Math.max(most, largestPayload(inner)), 0);
};

/** Takes a snapshot, and expects every history and payload of it to be small. */
async function snapshotWithinBounds(input) {
  const handle = await startRun({ taskQueue }, { to: `${root}/${unique('to')}`, retryWindow: 0, ...input });
  const result = await handle.result();
  const { parents, children } = await historiesOf(handle);
  const histories = [...parents, ...children];
  const events = histories.reduce((most, history) => Math.max(most, history.events.length), 0);
  const payload = Math.max(largestPayload(histories), JSON.stringify(await handle.query('progress')).length);
  console.log({ ranges: result.ranges, parents: parents.length, children: children.length, events, payload });
  expect(events).toBeLessThanOrEqual(10_000);
  expect(payload).toBeGreaterThan(0);
  expect(payload).toBeLessThanOrEqual(256 * 1024);
  return { ...result, children: children.length };
}

/** Tables with names of the greatest length, made a few at a time because each statement has a time limit. */
async function createTables(db, from, to, fill = () => '') {
  for (let first = from; first < to; first += 100) {
    const indexes = Array.from({ length: Math.min(100, to - first) }, (_, offset) => first + offset);
    const create = (index) => {
      const name = `t${index}_`.padEnd(64, 'x');
      return `CREATE TABLE ${name} (id INT PRIMARY KEY, owner INT); ${fill(name, index)}`;
    };
    await sql(`USE ${db}; ${indexes.map(create).join('')}`, server.url);
  }
}

test(`${ranges} ranges`, async () => {
  const rows = 40 * ranges;
  const db = await database(
    `CREATE TABLE t (id INT PRIMARY KEY, note TEXT); INSERT INTO t SELECT i, MD5(i) FROM ${seq(rows)}; ANALYZE TABLE t`,
    server.url,
  );
  const result = await snapshotWithinBounds({ tables: [db], ranges, minRangeRows: 1, probeTime: '30m', parallel: 16 });
  expect(result).toMatchObject({ ranges, children: ranges, rows, sourceRowsRead: rows });
  await expectExact(result.url, db, ['t'], server.url);
});

test(`${tables} tables`, async () => {
  const db = await database('DO 0', server.url);
  await createTables(db, 0, tables, (name, index) => `INSERT INTO ${name} VALUES (1, ${index}), (2, ${index});`);
  const result = await snapshotWithinBounds({ tables: [db] });
  expect(result).toMatchObject({ tables, rows: 2 * tables, sourceRowsRead: 2 * tables });
  const found = await duck(`SELECT regexp_extract(filename, '/t(\\d+)_x+/', 1)::INT AS t, owner, id
    FROM read_parquet('${result.url}/data/*/*/*.parquet', filename = true) ORDER BY t, id`);
  expect(found).toEqual(Array.from({ length: tables }, (_, table) => [1, 2].map((id) => [table, table, id])).flat());
});

test('a range size that makes too many ranges is refused before any is copied', async () => {
  const db = await database(
    `CREATE TABLE t (id INT PRIMARY KEY, note TEXT);
    INSERT INTO t SELECT i, REPEAT('x', 1100) FROM ${seq(70_000)}; ANALYZE TABLE t`,
    server.url,
  );
  const to = `${root}/${unique('to')}`;
  const handle = await startRun({ taskQueue }, { tables: [db], to, rangeSize: '1KB', minRangeRows: 1 });
  const message = expect.stringContaining('a snapshot holds at most 50,000');
  expect(await failureOf(handle)).toMatchObject({ kind: 'usage', message });
  expect((await historiesOf(handle)).children).toEqual([]);
  await expectNoManifest(to);
});

test('more tables than the limit are refused before anything is written', async () => {
  const [db, to] = [await database('DO 0', server.url), `${root}/${unique('to')}`];
  // MEMORY tables are the quickest to make.
  await sql('SET GLOBAL default_storage_engine = MEMORY', server.url);
  await createTables(db, 0, limits.tables + 1);
  const { message } = await failureOf(await startRun({ taskQueue }, { tables: [db], to }));
  expect(message).toContain('50,001 tables match, and a snapshot holds at most 50,000');
  expect(filesUnder(root).filter((file) => `${root}/${file}` === to)).toEqual([]);
});

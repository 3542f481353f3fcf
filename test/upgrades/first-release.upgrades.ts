import { readdirSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import { features } from '../../contract/features.ts';
import { releasedCommand } from '../../dist/dev/release.js';
import { startShortHistories } from '../../dist/dev/short-histories.js';
import { main, start } from '../support/cli.ts';
import { beginRun, takeSnapshot } from '../support/engine.ts';
import { database, orders, seq, sourceUrl, sql } from '../support/mysql.ts';
import { expectSameRows } from '../support/read-back.ts';
import {
  attemptsIn,
  client,
  clientAt,
  expectExact,
  failureOf,
  historiesOf,
  kept,
  smallParts,
  startRun,
} from '../support/runs.ts';
import { startS3Proxy } from '../support/s3-proxy.ts';
import { s3Prefix, tempDir, testDestinations, unique, until } from '../support/stack.ts';

// Runs that today's workers share with those of the first release.

const mains = { released: releasedCommand('cda0285'), today: main };
process.env.RANGESNAP_TARGET = sourceUrl;

async function workerOf(version, taskQueue, env) {
  const flags = ['--task-queue', taskQueue, ...testDestinations.flatMap((url) => ['--allow', url]), ...smallParts(2)];
  const { child, output, done } = start(process.execPath, [mains[version], 'worker', ...flags], { env });
  const worker = kept({ stop: (signal = 'SIGKILL') => (child.kill(signal), done) });
  await until(`the ${version} worker`, () => output.stderr.includes('Worker ready'));
  return worker;
}

const released = (...args) => start(process.execPath, [mains.released, ...args]).done;

/** Starts a workflow on one version's worker, ends that at a write to S3, and has the other version's finish it. */
async function changeOver({ from, at, signal = 'SIGTERM', type = 'snapshot', input, meanwhile, env, via = client }) {
  const [s3, taskQueue] = [kept(await startS3Proxy()), unique('queue')];
  const first = await workerOf(from, taskQueue, { ...s3.env, ...env });
  const held = s3.hold(at);
  const handle = await via.workflow.start(type, { workflowId: unique('run'), taskQueue, args: [input] });
  await held.reached();
  await first.stop(signal);
  await meanwhile?.(handle);
  const second = await workerOf(from === 'released' ? 'today' : 'released', taskQueue, env);
  return { handle, result: await handle.result().finally(second.stop) };
}

test.concurrent("a snapshot whose released worker is killed in the copy is finished by today's", async () => {
  const db = await orders(20_000);
  const { result } = await changeOver({
    ...{ from: 'released', at: /^PUT .*receipts\/0-0-2\.json/, signal: 'SIGKILL' },
    input: { tables: [db], to: s3Prefix() },
    meanwhile: () => sql(`UPDATE ${db}.t SET note = 'changed' WHERE n = 19999`),
  });
  expect(attemptsIn(await expectExact(result.url, db))).toBeGreaterThan(1);
  expect(result).toMatchObject({ rows: 20_000, work: { dirtyKeys: 1 } });
  expect(result.sourceRowsRead).toBeLessThan(30_000);
  expect(result.notes).toEqual([expect.stringContaining("the first release's encodings")]);
});

test.concurrent('so is one that has continued as new on it', async () => {
  const [db, temporal] = [await orders(2000), kept(await startShortHistories(60))];
  const via = clientAt(temporal.address);
  const { handle, result } = await changeOver({
    ...{ from: 'released', at: /^PUT .*receipts\/0-9-0\.json/, env: { TEMPORAL_ADDRESS: temporal.address }, via },
    input: { tables: [db], to: s3Prefix(), ranges: 24, minRangeRows: 1, parallel: 2 },
    meanwhile: async (handle) => expect((await handle.describe()).runId).not.toBe(handle.firstExecutionRunId),
  });
  await expectExact(result.url, db);
  expect(await historiesOf(handle, via)).toHaveProperty('parents.2');
});

/** It has no string, since the first release cannot decode today's pages of those. */
const table = (name) => `CREATE TABLE ${name} (id INT PRIMARY KEY, n INT, day DATE);
  INSERT INTO ${name} SELECT i, i, FROM_DAYS(730000 + i) FROM ${seq(100)}; ANALYZE TABLE ${name};`;

describe.each(['released', 'today'])('a refresh with every fate of a table, begun by the %s worker,', (from) => {
  test.concurrent.each(['jobs', 'sealed', 'patched/.*', 'verified', 'manifest'])(
    'is finished by the other from before its %s.json',
    async (file) => {
      const names = ['carried', 'stale', 'truncated', 'altered', 'dropped'];
      const [db, destination] = [await database(names.map((name) => table(name)).join('')), s3Prefix()];
      await takeSnapshot({ tables: [db], to: destination, ranges: 2, minRangeRows: 1 });
      await sql(`USE ${db}; DELETE FROM carried WHERE id = 1; DELETE FROM stale WHERE id = 1; TRUNCATE truncated;
        ALTER TABLE altered DROP n; DROP TABLE dropped; ${table('added')}`);
      const { result } = await changeOver({
        ...{ from, at: new RegExp(`^PUT .*/${file}\\.json`), type: 'refresh' },
        input: { destination, keepStale: [`${db}.stale`] },
      });
      for (const name of ['carried', 'truncated', 'altered', 'added']) await expectSameRows(result.url, db, name);
      expect(result).toMatchObject({ kind: 'refresh', tables: 5, rows: 399, work: { dirtyKeys: 1 } });
      expect(result.notes.join('\n')).toMatch(/truncated.*: copied afresh, because a DDL changed it/);
      expect((await released('verify', result.url, '--deep')).code).toBe(0);
    },
  );
});

test("the first release refuses today's pages of strings, in a verify, a patch and a restore", async () => {
  const [db, to, taskQueue] = [await orders(10), tempDir(), unique('queue')];
  await workerOf('released', taskQueue);
  await takeSnapshot({ tables: [db], to });
  await sql(`DELETE FROM ${db}.t WHERE n = 1`);
  const flags = ['--task-queue', taskQueue, '--retry-window', '0'];
  for (const args of [
    ['verify', to, '--deep'],
    ['refresh', to, ...flags],
    ['restore', to, '--rename', `${db}=${unique('db')}`, ...flags],
  ]) {
    const { code, stdout, stderr } = await released(...args);
    expect([1, 3]).toContain(code);
    expect(stdout + stderr).toContain('a page has an unknown encoding');
  }
});

test('a run or a snapshot that requires a feature is refused by every command of the first release', async () => {
  features.set('blur', ({ excludeColumn }) => excludeColumn !== undefined);
  const [db, to, taskQueue] = [await orders(10), tempDir(), unique('queue')];
  await workerOf('released', taskQueue);
  const input = { tables: [db], to, excludeColumn: ['note'] };
  const plain = await takeSnapshot({ tables: [db], to });
  const run = await beginRun(input);

  const refusal = /was begun by another version of rangesnap. Finish it with that, or start anew/;
  const task = { ref: run.ref, job: run.jobs[0] };
  const copy = await client.workflow.start('copyRange', { workflowId: unique('job'), taskQueue, args: [task] });
  for (const handle of [copy, await startRun({ taskQueue }, { ...input, resume: run.ref.id })]) {
    expect((await failureOf(handle)).message).toMatch(refusal);
  }
  expect(readdirSync(run.work)).not.toContain('parts');

  const { id } = await (await run.copy()).finish();
  for (const args of [['verify', to], ...['refresh', 'restore'].map((type) => [type, to, '--task-queue', taskQueue])]) {
    expect(await released(...args)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(`${id} has format version 2. Upgrade`),
    });
  }
  expect((await released('prune', to, '--keep', '1', '--json')).json.removed).toEqual([]);
  expect((await released('verify', plain.url)).code).toBe(0);
});

test('the first release refuses a run that packs its receipts, and verifies its snapshot', async () => {
  const db = await database(Array.from({ length: 16 }, (_, nth) => table(`t${nth}`)).join(''));
  const [input, taskQueue] = [{ tables: [db], to: tempDir() }, unique('queue')];
  await workerOf('released', taskQueue);
  const run = await beginRun(input);
  const task = { ref: run.ref, job: run.jobs[0] };
  const copy = await client.workflow.start('copyRange', { workflowId: unique('job'), taskQueue, args: [task] });
  expect((await failureOf(copy)).message).toContain('was begun by another version of rangesnap');
  const { url } = await (await run.copy()).finish();
  expect((await released('verify', url, '--deep')).code).toBe(0);
});

test.concurrent.each(['released', 'today'])(
  'a cascade that the %s worker has followed is not lost when the other seals',
  async (from) => {
    const child = (name, parent) =>
      `${table(name)} ALTER TABLE ${name} ADD FOREIGN KEY (n) REFERENCES ${parent} (id) ON DELETE CASCADE;`;
    const [db, destination] = [await database(table('a') + child('b', 'a') + child('c', 'b')), s3Prefix()];
    await takeSnapshot({ tables: [db], to: destination });
    await sql(`USE ${db}; DELETE FROM a WHERE id = 1; UPDATE b SET n = 2 WHERE id = 3`);
    const { result } = await changeOver({
      ...{ from, at: /^PUT .*\/jobs\.json/, type: 'refresh', input: { destination } },
      meanwhile: () => sql(`DELETE FROM ${db}.a WHERE id = 2`),
    });
    for (const name of ['a', 'b', 'c']) await expectSameRows(result.url, db, name);
    expect(result.rows).toBe(292);
  },
);

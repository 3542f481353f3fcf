import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { programPath } from '../../dist/dev/tools.js';
import { startDevServer } from '../../dist/workers/dev-server.js';
import { freePorts } from '../../dist/workers/server-process.js';
import { main, start, startRangesnap, startWorker } from '../support/cli.ts';
import { giveUpOn, startFreezable } from '../support/lost-worker.ts';
import { orders } from '../support/mysql.ts';
import { localCopy } from '../support/read-back.ts';
import {
  attemptsIn,
  expectExact,
  expectNoManifest,
  failureOf,
  filesUnder,
  kept,
  resumeAsAdvised,
  retriesOf,
  smallParts,
  startRun,
} from '../support/runs.ts';
import { startS3Proxy } from '../support/s3-proxy.ts';
import { s3Prefix, tempDir, unique, until } from '../support/stack.ts';

const rows = 20_000;
let db;
beforeAll(async () => void (db = await orders(rows)));

const worker = async (options) => kept(await startWorker({ args: smallParts(), ...options }));
const thirdReceipt = /^PUT .*receipts\/0-0-2\.json/;
const isLastReceipt = ({ line, body }) => /^PUT .*receipts/.test(line) && !body.includes('lastKey');

/**
 * Starts a run, and freezes its worker during a call to S3, which arrives only on waking. The worker stays cut off from
 * Temporal, so that no reply tells it that it was given up.
 */
async function freezeDuring(pattern) {
  const s3 = kept(await startS3Proxy());
  const frozen = await startFreezable({ args: smallParts(), env: s3.env });
  const held = s3.hold(pattern);
  const handle = await startRun(frozen, { tables: [db], to: s3Prefix() });
  await held.reached();
  frozen.freeze();
  await giveUpOn(frozen, handle.workflowId);
  /** Returns S3's answer to the late call, once the attempt has made its last or the SDK's own timer has stopped it. */
  const wake = async (isLastCall) => {
    s3.calls.length = 0;
    await held.release();
    frozen.child.kill('SIGCONT');
    await until(
      'the late attempt to end',
      () => s3.calls.some(isLastCall) || /Activity failed/.test(frozen.output.stderr),
    );
    return s3.calls[0].status;
  };
  return { handle, taskQueue: frozen.taskQueue, wake };
}

async function contentsOf(url) {
  const folder = await localCopy(url);
  const files = filesUnder(folder).filter((file) => /\.(json|parquet)$/.test(file));
  return Object.fromEntries(files.map((file) => [file, readFileSync(join(folder, file), 'base64')]));
}

// This one waits out the real heartbeat timeout, so it starts first.
test.concurrent('a worker killed in the middle of a part keeps the parts before it', async () => {
  const [first, to] = [await worker(), tempDir()];
  const handle = await startRun(first, { tables: [db], to, maxRate: '250KB' });
  await until('two parts', () => filesUnder(to).some((file) => file.endsWith('0-0-1.json')));
  await first.stop('SIGKILL');
  await worker({ taskQueue: first.taskQueue });
  expect(attemptsIn(await expectExact((await handle.result()).url, db))).toBe(2);
  expect(await retriesOf(handle)).toEqual([expect.stringMatching(/heartbeat timeout/i)]);
});

test.concurrent('a worker frozen, and woken after its range was redone, loses to the receipts', async () => {
  const { handle, taskQueue, wake } = await freezeDuring(thirdReceipt);
  const s3 = kept(await startS3Proxy());
  const verified = s3.hold(/^PUT .*verified\.json/);
  await worker({ taskQueue, env: s3.env });
  await verified.reached();
  const last = s3.calls.find(isLastReceipt).line.replace('PUT', 'GET');
  expect(await wake(({ line }) => line === last)).toBe(412);
  await verified.release();
  expect(attemptsIn(await expectExact((await handle.result()).url, db))).toBe(2);
});

test.concurrent.each([
  ['copying', thirdReceipt, isLastReceipt],
  ['publishing', /^PUT .*\/data\//, ({ line }) => /^GET .*manifest\.json/.test(line)],
])('a worker frozen while %s, and woken after the manifest, changes nothing', async (_, pattern, isEnd) => {
  const { handle, taskQueue, wake } = await freezeDuring(pattern);
  await worker({ taskQueue });
  const { url } = await handle.result();
  const before = await contentsOf(url);
  await wake(isEnd);
  expect(await contentsOf(url)).toEqual(before);
  await expectExact(url, db);
});

test.concurrent('a run, its worker and the command that follows it outlast a restart of Temporal', async () => {
  const [port] = await freePorts(1);
  const options = { port, databaseFile: join(tempDir(), 'temporal.db') };
  const temporal = kept(await startDevServer(programPath('temporal'), options));
  const s3 = kept(await startS3Proxy());
  const env = { ...s3.env, TEMPORAL_ADDRESS: `127.0.0.1:${port}` };
  const { flags } = await worker({ env });
  const held = s3.hold(thirdReceipt);
  const command = startRangesnap(['snapshot', db, '--to', s3Prefix(), '--json', ...flags], { env });
  kept({ stop: () => command.child.kill('SIGKILL') });
  await held.reached();
  await temporal.stop();
  await held.release();
  await until('the range to end with nobody to tell', () => s3.calls.some(isLastReceipt));
  kept(await startDevServer(programPath('temporal'), options));

  const { json } = await command.done;
  expect(json).toMatchObject({ rows });
  expect(attemptsIn(await expectExact(json.url, db))).toBe(1);
});

test.concurrent('SIGTERM hands a range back without waiting for a timeout, even while S3 stalls', async () => {
  const s3 = kept(await startS3Proxy());
  const first = await worker({ env: s3.env });
  const held = s3.hold(thirdReceipt);
  const handle = await startRun(first, { tables: [db], to: s3Prefix() });
  await held.reached();
  expect((await first.stop('SIGTERM')).code).toBe(0);
  await worker({ taskQueue: first.taskQueue });
  expect(attemptsIn(await expectExact((await handle.result()).url, db))).toBe(2);
  expect(await retriesOf(handle)).toEqual(['The worker stopped, and handed this work back.']);
});

test.concurrent('a full disk fails the run by name, leaves no torn part, and can be resumed', async () => {
  const [taskQueue, to] = [unique('queue'), tempDir()];
  // Receipts fit under this limit, and a part breaks off in the middle. It needs no rights, unlike a small file system.
  const limited = ['-c', 'ulimit -f 32 && exec "$@"', 'sh', process.execPath, main];
  const full = start('/bin/sh', [...limited, 'worker', '--task-queue', taskQueue, '--allow', to, ...smallParts()]);
  kept({ stop: () => full.child.kill('SIGKILL') });
  const { message } = await failureOf(await startRun({ taskQueue }, { tables: [db], to, retryWindow: 0 }));
  expect(message).toContain(`The directory ${to} is full (EFBIG). Free some space.`);
  await expectNoManifest(to);
  expect(filesUnder(to).filter((file) => /\.(parquet|draft)$/.test(file))).toEqual([]);

  full.child.kill('SIGKILL');
  await worker({ taskQueue });
  await expectExact(await resumeAsAdvised(message, taskQueue), db);
});

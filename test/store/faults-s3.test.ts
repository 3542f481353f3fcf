import { beforeAll, expect, test } from '@jest/globals';
import { startWorker } from '../support/cli.ts';
import { database, orders, seq } from '../support/mysql.ts';
import {
  attemptsIn,
  expectExact,
  expectNoManifest,
  failureOf,
  kept,
  retriesOf,
  smallParts,
  startRun,
} from '../support/runs.ts';
import { startS3Proxy } from '../support/s3-proxy.ts';
import { s3Prefix } from '../support/stack.ts';
import { startMysqlProxy } from '../support/tcp-proxy.ts';

const rows = 40_000;
let db, s3, mysql, worker;
beforeAll(async () => {
  [db, s3, mysql] = [await orders(rows), kept(await startS3Proxy()), kept(await startMysqlProxy())];
  worker = kept(await startWorker({ args: smallParts(4), env: { ...s3.env, RANGESNAP_SOURCE_COUNTED: mysql.url } }));
});

/** Matches the calls about one destination. */
const calls = (to, method = '', rest = '') => new RegExp(`^${method}.*${to.split('/').at(-1)}.*${rest}`);

/** Applies a fault to the first `times` of each distinct call. Returns how often each was made. */
function faultEach(pattern, times, fault) {
  const seen = new Map();
  s3.intercept(pattern, (call) => {
    seen.set(call.line, (seen.get(call.line) ?? 0) + 1);
    return seen.get(call.line) <= times ? fault(call) : call.pass();
  });
  return seen;
}

const fail = (call) => call.refuse(500, 'InternalError');

test.concurrent('while S3 stalls, reading stops at about two parts; then the upload is tried again', async () => {
  let bytesRead = 0;
  mysql.onReply = (chunk, link) => void (bytesRead += link.read ? chunk.length : 0);
  const to = s3Prefix();
  const held = s3.hold(calls(to, 'PUT', 'parts/'));
  const handle = await startRun(worker, { tables: [db], to, source: 'counted' });
  // The second try comes when the first is given up, by which time the whole table could have been read many times.
  await held.reached(2);
  const bytesInStall = bytesRead;
  await held.release();

  const result = await handle.result();
  const parts = await expectExact(result.url, db);
  const partsInStall = (rows * bytesInStall) / bytesRead / parts[0].rows;
  expect(parts.length).toBeGreaterThan(5);
  expect(partsInStall).toBeGreaterThan(1.5);
  expect(partsInStall).toBeLessThan(2.5);
  expect(result.sourceRowsRead).toBe(rows);
});

test.concurrent('a 500 to every first call, and bodies that break off, cost no row a second read', async () => {
  const to = s3Prefix();
  const cut = faultEach(calls(to, 'GET', 'tables.json'), 2, async (call) => {
    const { status, headers, body } = await call.forward();
    call.response.writeHead(status, headers).write(body.subarray(0, 20), () => call.response.destroy());
  });
  const seen = faultEach(calls(to), 1, fail);
  const result = await (await startRun(worker, { tables: [db], to })).result();
  await expectExact(result.url, db);
  expect(result.sourceRowsRead).toBe(rows);
  expect(cut.size).toBe(1);
  expect([...seen.keys()]).toContainEqual(expect.stringMatching(/^PUT .*manifest\.json/));
});

test.concurrent('500s that outlast the quick tries fail the attempt, and the next goes on from its parts', async () => {
  const to = s3Prefix();
  faultEach(calls(to, 'PUT', 'receipts/0-0-2'), 4, fail);
  const handle = await startRun(worker, { tables: [db], to });
  expect(attemptsIn(await expectExact((await handle.result()).url, db))).toBe(2);
  expect(await retriesOf(handle)).toEqual([`Cannot write ${to}: S3 answered 500 InternalError.`]);
});

test.concurrent('a part large enough to be streamed is sent whole again after a 500', async () => {
  const wide = await database(`CREATE TABLE t (id INT PRIMARY KEY, noise BLOB);
    INSERT INTO t SELECT i, RANDOM_BYTES(1000) FROM ${seq(4000)}`);
  const to = s3Prefix();
  const seen = faultEach(calls(to, 'PUT', 'parts/'), 1, fail);
  const roomy = kept(await startWorker({ args: ['--threads', '1'], env: s3.env }));
  const [part] = await expectExact((await (await startRun(roomy, { tables: [wide], to })).result()).url, wide);
  expect(part.bytes).toBeGreaterThan(3 * 2 ** 20);
  expect([...seen.values()]).toEqual([2]);
});

test.concurrent('losing the reply to every write that succeeded doubles nothing', async () => {
  const to = s3Prefix();
  faultEach(calls(to, 'PUT'), 1, (call) => call.forward().then(() => call.response.destroy()));
  const result = await (await startRun(worker, { tables: [db], to })).result();
  expect(attemptsIn(await expectExact(result.url, db))).toBe(1);
  expect(result.sourceRowsRead).toBe(rows);
  for (const key of ['start.json', 'receipts/0-0-1', 'manifest.json']) {
    const writes = s3.calls.filter(({ line }) => calls(to, 'PUT', key).test(line));
    expect(writes.map(({ status }) => status)).toEqual([200, 412]);
  }
});

test.concurrent('a part that S3 acknowledged and lost fails verification', async () => {
  const to = s3Prefix();
  s3.intercept(calls(to, 'PUT', 'parts/00000-00002'), (call) => call.response.end());
  const failure = await failureOf(await startRun(worker, { tables: [db], to }));
  expect(failure).toMatchObject({ kind: 'verification', message: expect.stringMatching(/00000-00002.* is missing/) });
  await expectNoManifest(to);
});

test.concurrent('a refusal is not retried', async () => {
  const to = s3Prefix();
  const seen = faultEach(calls(to, 'PUT', 'parts/'), Infinity, (call) => call.refuse(403, 'AccessDenied'));
  const { message } = await failureOf(await startRun(worker, { tables: [db], to, retryWindow: 0 }));
  expect(message).toContain('S3 answered 403 AccessDenied. Check the credentials');
  expect([...seen.values()]).toEqual([1]);
  await expectNoManifest(to);
});

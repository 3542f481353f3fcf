import { beforeAll, expect, test } from '@jest/globals';
import { startWorker } from '../support/cli.ts';
import { beginRun } from '../support/engine.ts';
import { database, orders, ownMysql, seq } from '../support/mysql.ts';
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
import { s3Prefix, tempDir, until } from '../support/stack.ts';
import { startMysqlProxy } from '../support/tcp-proxy.ts';

let server, proxy, s3, worker;
beforeAll(async () => {
  [server, proxy, s3] = [kept(await ownMysql()), kept(await startMysqlProxy()), kept(await startS3Proxy())];
  const env = { ...s3.env, RANGESNAP_SOURCE: server.url, RANGESNAP_SOURCE_PROXY: proxy.url };
  worker = kept(await startWorker({ args: smallParts(), env }));
});

/** Copies a table while the connection ends inside each of these rows, once. */
async function copyWithCuts(key, rowsToCut) {
  const db = await database(`CREATE TABLE t (id INT ${key}, note TEXT);
    INSERT INTO t SELECT i, CONCAT('<row ', i, '>', SHA2(i, 256)) FROM ${seq(20_000)}`);
  const marks = rowsToCut.map((row) => `<row ${row}>`);
  let earlier = Buffer.alloc(0);
  proxy.onReply = (chunk, link) => {
    if (!link.read || marks.length === 0) return undefined;
    // A mark may lie across two chunks.
    const at = Buffer.concat([earlier, chunk]).indexOf(marks[0]);
    const end = at + marks[0].length - earlier.length;
    earlier = chunk.subarray(-16);
    if (at < 0) return undefined;
    marks.shift();
    return chunk.subarray(0, end);
  };
  const handle = await startRun(worker, { tables: [db], to: tempDir(), source: 'proxy' });
  const result = await handle.result();
  expect(marks).toEqual([]);
  return { handle, result, parts: await expectExact(result.url, db) };
}

test('a read in key order goes on after the last whole row when its connection ends mid-row', async () => {
  const { result } = await copyWithCuts('PRIMARY KEY', [700, 5000, 12_345, 19_999]);
  expect(result.sourceRowsRead).toBe(20_000);
});

test('a table with no key starts over, and none of the parts of the broken read is published', async () => {
  const { handle, parts } = await copyWithCuts('', [15_000]);
  expect(attemptsIn(parts)).toBe(1);
  expect(await retriesOf(handle)).toEqual([expect.stringMatching(/connection to MySQL .* was lost/)]);
});

test('a run outlasts a crash and restart of mysqld', async () => {
  const db = await orders(80_000, server.url);
  const held = s3.hold(/^PUT .*receipts\/0-0-1\.json/);
  const handle = await startRun(worker, { tables: [db], to: s3Prefix() });
  await held.reached();
  await server.stop();
  await held.release();
  await until('an attempt to find the server down', () => worker.output.stderr.includes('ECONNREFUSED'));
  await server.start();
  expect(attemptsIn(await expectExact((await handle.result()).url, db, ['t'], server.url))).toBe(2);
});

test('a resume on another server is refused by name', async () => {
  const db = await orders(10);
  const { ref } = await beginRun({ tables: [db] });
  const { message } = await failureOf(await startRun(worker, { tables: [db], to: ref.destination, resume: ref.id }));
  expect(message).toMatch(/^RANGESNAP_SOURCE leads to another server .* than the one this run began on/);
  await expectNoManifest(ref.destination);
});

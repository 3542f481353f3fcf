import { createHash } from 'node:crypto';
import { cpSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { PartReader } from '../../engine/parquet/part-reader.ts';
import { effort, seed } from '../support/arbitrary.ts';
import { rangesnap, rangesnapJson } from '../support/cli.ts';
import { beginRun, takeSnapshot } from '../support/engine.ts';
import { database, seq } from '../support/mysql.ts';
import { findTable, readJson } from '../support/read-back.ts';
import { s3Prefix, tempDir } from '../support/stack.ts';

// Neither command may need MySQL or Temporal.
const env = { RANGESNAP_SOURCE: '', TEMPORAL_ADDRESS: '' };

let db, original;
beforeAll(async () => {
  db = await database(`SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, s TEXT, d DATE, b BIT(1));
    INSERT INTO t SELECT i, IF(i % 3, REPEAT('x', i % 40), NULL), IF(i % 50, '2020-01-01', 0), i % 2 FROM ${seq(600)}`);
  original = await takeSnapshot({ tables: [db], ranges: 2, minRangeRows: 1 });
});

function copy() {
  const url = `${tempDir()}/${original.id}`;
  cpSync(original.url, url, { recursive: true });
  const { data } = findTable(url, db, 't');
  return { url, data, part: `${data}/${readdirSync(data)[0]}` };
}
const verify = (...args) => rangesnap(['verify', ...args], { env });
const replaceIn = (path, from, to) => writeFileSync(path, readFileSync(path, 'utf8').replace(from, to));

test.each([
  ['a directory', tempDir],
  ['S3', s3Prefix],
])('in %s, list shows finished and unfinished runs, and verify takes the newest snapshot', async (_, destination) => {
  const to = destination();
  const [first, second] = [await takeSnapshot({ tables: [db], to }), await takeSnapshot({ tables: [db], to })];
  const { ref } = await beginRun({ tables: [db], to });

  expect((await rangesnapJson(['list', to], { env })).snapshots).toMatchObject([
    { id: first.id, status: 'complete', consistency: first.consistency, rows: 600, bytes: first.bytes },
    { id: second.id, url: second.url, status: 'complete' },
    { id: ref.id, status: 'unfinished' },
  ]);
  const line = new RegExp(
    `${first.id}  20\\d\\d-\\d\\d-\\d\\d [\\d:]{8}  snapshot +${first.consistency} +1 +600 +[\\d.]+ K?B +[\\d.]+m?s +600 +0 +0 +0 +${first.instant}[ \\n]`,
  );
  expect((await rangesnap(['list', to], { env })).stdout).toMatch(line);
  expect(await rangesnapJson(['verify', to, '--deep'], { env })).toMatchObject({ id: second.id, ok: true, strays: [] });
  expect(await verify(`${to}/${ref.id}`)).toMatchObject({
    code: 3,
    stderr: expect.stringContaining('has no manifest'),
  });
});

test.each([
  ['a missing part', ({ part }) => rmSync(part), 'is missing'],
  ['a truncated part', ({ part }) => truncateSync(part, 50), 'it has 50 bytes'],
  ['a stray part', ({ part, data }) => cpSync(part, `${data}/extra.parquet`), 'a query on its folder would read it'],
  ['a missing index', ({ url }) => rmSync(`${url}/index`, { recursive: true }), 't.json is missing'],
  [
    'an edited index',
    ({ url }) => replaceIn(`${url}/index/${db}/t.json`, 'text', 'blob'),
    'is not the one that the manifest',
  ],
  [
    'an edited manifest',
    ({ url }) => replaceIn(`${url}/manifest.json`, /"rows": 600/g, '"rows": 601'),
    'not those of its index',
  ],
  ['a torn manifest', ({ url }) => truncateSync(`${url}/manifest.json`, 99), 'it is not JSON'],
])('%s fails verify with exit code 3', async (_, damage, message) => {
  const snapshot = copy();
  damage(snapshot);
  const { code, stdout, stderr } = await verify(snapshot.url);
  expect({ code, said: stdout + stderr }).toEqual({ code: 3, said: expect.stringContaining(message) });
});

test('a flipped bit passes the cheap check and fails the deep one', async () => {
  const { url, part } = copy();
  const bytes = readFileSync(part);
  bytes[60] ^= 1;
  writeFileSync(part, bytes);
  expect((await verify(url)).code).toBe(0);
  expect(await verify(url, '--deep')).toMatchObject({
    code: 3,
    stdout: expect.stringContaining(`${basename(part)} is damaged: its SHA-256`),
  });
});

test('a harmless stray file is reported, and a newer format is refused by name', async () => {
  const { url } = copy();
  writeFileSync(`${url}/notes.txt`, '');
  expect(await verify(url)).toMatchObject({ code: 0, stdout: expect.stringContaining('Stray file: notes.txt') });
  replaceIn(`${url}/manifest.json`, '"formatVersion": 1', '"formatVersion": 4');
  expect(await verify(url)).toMatchObject({ code: 1, stderr: expect.stringContaining('format version 4. Upgrade') });
});

test('--max-age fails for a snapshot that is too old, and for none at all', async () => {
  const { url } = copy();
  expect((await verify(dirname(url), '--max-age', '1h')).code).toBe(0);
  replaceIn(
    `${url}/manifest.json`,
    readJson(url, 'manifest.json').startedAt,
    new Date(Date.now() - 7_200_000).toISOString(),
  );
  expect(await verify(dirname(url), '--max-age', '1h')).toMatchObject({
    code: 3,
    stdout: expect.stringContaining('began 2h ago'),
  });
  expect((await verify(tempDir(), '--max-age', '1h')).code).toBe(3);
});

test('any damage to a part is a clear error, and even with a forged hash never a hang or a crash', async () => {
  const { index, data } = findTable(original.url, db, 't');
  const [part] = index.ranges[0].parts;
  const whole = readFileSync(`${data}/${part.file}`);
  const read = async (bytes, facts) => {
    const store = { url: 'memory', get: async (_, { start, length }) => bytes.subarray(start, start + length) };
    const reader = await PartReader.open(store, 'part', facts, index.schema.columns, 2 ** 20);
    let rows = 0;
    for (const group of reader.groupRows.keys()) for await (const batch of reader.batches(group)) rows += batch.rows;
    return rows;
  };
  expect(await read(whole, part)).toBe(part.rows);

  const place = fc.nat(whole.length - 1);
  const property = fc.asyncProperty(place, fc.integer({ min: 1, max: 255 }), fc.boolean(), async (at, flip, isCut) => {
    const bytes = Buffer.from(isCut ? whole.subarray(0, at) : whole);
    if (!isCut) bytes[at] ^= flip;
    await expect(read(bytes, part)).rejects.toMatchObject({
      kind: 'verification',
      message: expect.stringContaining('is damaged'),
    });
    const forged = { ...part, bytes: bytes.length, sha256: createHash('sha256').update(bytes).digest('hex') };
    expect([part.rows, 'verification']).toContain(await read(bytes, forged).catch((error) => error.kind ?? error));
  });
  await fc.assert(property, { seed, numRuns: 2000 * effort });
});

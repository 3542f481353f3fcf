import { mkdirSync, readdirSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { makeId } from '../../contract/names.ts';
import { inRun } from '../../engine/run/run.ts';
import { inspect } from '../../engine/snapshot/inspect/inspect.ts';
import { openAllowed } from '../../engine/store/destination.ts';
import { beginRun, scope } from '../support/engine.ts';
import { orders } from '../support/mysql.ts';
import { tempDir } from '../support/stack.ts';

const root = tempDir();
const [allowed, outside] = [join(root, 'backups'), join(root, 'outside')];
const worker = { allowed: [allowed, 's3://backups/shop'], signal: scope.signal };
let db;
beforeAll(async () => {
  db = await orders(10);
  for (const folder of [allowed, outside, join(allowed, 'linked-work')]) mkdirSync(folder);
  symlinkSync(outside, join(allowed, 'link'));
  symlinkSync('../outside/new', join(allowed, 'dangling'));
  symlinkSync('link/../escaped', join(allowed, 'through'));
  symlinkSync('loop', join(allowed, 'loop'));
  symlinkSync(outside, join(allowed, 'linked-work', '_work'));
});

const begin = (to) => inspect({ tables: [db], to: to.replace('ROOT', root) }, makeId(new Date(), 'abcdef'), worker);

test.each([
  ['ROOT/backups/../outside', /does not allow/],
  ['ROOT/backups-2', /does not allow/],
  ['ROOT', /does not allow/],
  ['ROOT/backups/link', /does not allow/],
  ['ROOT/backups/link/new/deeper', /does not allow/],
  ['ROOT/backups/dangling', /does not allow/],
  ['ROOT/backups/loop', /ELOOP/],
  ['ROOT/backups/linked-work', /symbolic link/],
  ['backups', /is relative/],
  ['file://ROOT/outside', /must be s3:/],
  ['s3://backups', /does not allow/],
  ['s3://backups/shop-2', /does not allow/],
  ['s3://backups-2/shop', /does not allow/],
  ['s3://backups/shop/../other', /Spell the prefix out/],
  ['s3://backups/shop/..\\other', /Spell the prefix out/],
])('%s is refused, and nothing is written', async (to, message) => {
  await expect(begin(to)).rejects.toMatchObject({ kind: 'usage', message: expect.stringMatching(message) });
  expect([readdirSync(root), readdirSync(outside)]).toEqual([['backups', 'outside'], []]);
});

test('a dangling link that climbs out through another link writes nothing outside', async () => {
  await Promise.allSettled([begin('ROOT/backups/through')]);
  expect([readdirSync(root), readdirSync(outside)]).toEqual([['backups', 'outside'], []]);
});

test('a link where an object belongs is not taken for that object', async () => {
  const store = await openAllowed(join(allowed, 'planted'), worker.allowed, worker.signal);
  await store.put('run/part', [Buffer.from('ours')]);
  symlinkSync(outside, join(store.url, 'run/copy'));
  await expect(store.copy('run/part', 'run/copy')).rejects.toThrow('leads elsewhere');
  await expect(store.putIfAbsent('run/copy', Buffer.from('ours'))).rejects.toThrow('leads elsewhere');
});

test('an allowed destination and all under it are taken', async () => {
  expect((await begin('ROOT/backups/a/../b/')).ref.destination).toBe(join(allowed, 'b'));
  for (const to of [allowed, 's3://backups/shop', 's3://backups/shop/eu']) {
    expect((await openAllowed(to, worker.allowed, worker.signal)).url).toBe(to);
  }
});

test("a step's own input is held to --allow too", async () => {
  const step = (ref) => inRun(ref, worker, () => Promise.resolve());
  await expect(step({ destination: outside, id: makeId(new Date(), 'abcdef') })).rejects.toThrow('does not allow');
  await expect(step({ destination: allowed, id: '../../outside' })).rejects.toThrow('not the id of a run');
});

test("a worker that cannot see the run's first receipt fails by name, and creates nothing", async () => {
  const mount = tempDir();
  const run = await beginRun({ tables: [db], to: join(mount, 'snapshots') });
  renameSync(join(mount, 'snapshots'), join(tempDir(), 'elsewhere'));
  for (const step of [run.copy, run.verify, run.publish]) {
    await expect(step()).rejects.toMatchObject({
      kind: 'permanent',
      message: expect.stringContaining(`This worker cannot see ${run.work}/start.json`),
    });
  }
  expect(readdirSync(mount)).toEqual([]);
});

import { rmSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from '@jest/globals';
import { releasedCommand } from '../../dist/dev/release.js';
import { start } from '../support/cli.ts';
import { beginMirror, takeMirror, takeRefresh, takeSnapshot } from '../support/engine.ts';
import { expectMirrored, expectNoLeftovers, keysUnder } from '../support/iceberg.ts';
import { orders, sourceUrl, sql } from '../support/mysql.ts';
import { beginRestore } from '../support/round-trip.ts';
import { kept } from '../support/runs.ts';
import { tempDir, testDestinations, unique, until } from '../support/stack.ts';

// What the first release does to a mirror.

process.env.RANGESNAP_TARGET = sourceUrl;
const main = releasedCommand('cda0285');
const released = (...args) => start(process.execPath, [main, ...args]).done;

const queue = ['--task-queue', unique('queue')];
const worker = start(process.execPath, [
  main,
  'worker',
  ...queue,
  ...testDestinations.flatMap((url) => ['--allow', url]),
]);
kept({ stop: () => (worker.child.kill('SIGKILL'), worker.done) });

async function openMirror() {
  await until('the released worker', () => worker.output.stderr.includes('Worker ready'));
  const [db, to] = [await orders(100), tempDir()];
  const input = { tables: [db], to };
  await takeMirror(input);
  await sql(`DELETE FROM ${db}.t WHERE n = 1`);
  return { db, to, input, newest: await takeMirror(input) };
}

test('its refresh and its restore refuse a mirror, and its prune deletes nothing there', async () => {
  const { db, to, newest } = await openMirror();
  const all = () => Promise.all(['tables', 'commits', newest.id, newest.base].map((folder) => keysUnder(to, folder)));
  const before = await all();
  for (const type of ['refresh', 'restore']) {
    expect(await released(type, to, ...queue)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(`${newest.id} has format version 2`),
    });
  }
  expect((await released('prune', to, '--keep', '1', '--abandoned', '0', '--json')).json.removed).toEqual([]);
  expect(await all()).toEqual(before);
  await expectMirrored(to, db);
});

test('the next run names a snapshot that it has written into a mirror', async () => {
  const { db, to, input } = await openMirror();
  const { id, url } = (await released('snapshot', db, '--to', to, ...queue, '--json')).json;
  await expect(takeMirror(input)).rejects.toThrow(`also holds the plain snapshot ${id}`);
  await expect(takeRefresh({ destination: to })).rejects.toThrow(`move or delete ${url}`);
  rmSync(url, { recursive: true });
  await takeMirror(input);
});

test('a run that it prunes as abandoned fails, and the next deletes the files that it could not see', async () => {
  const { db, to, input } = await openMirror();
  await sql(`UPDATE ${db}.t SET note = 'x' WHERE n = 2`);
  const run = await (await (await beginMirror(input)).copy()).seal();
  await run.verify();
  expect((await released('prune', to, '--abandoned', '0', '--json')).json.removed).toEqual([
    { id: run.ref.id, status: 'unfinished' },
  ]);
  expect((await keysUnder(to, 'tables')).join()).toContain(run.ref.id);
  await expect(run.publish()).rejects.toThrow('which the run began by writing');

  await takeMirror({ ...input, keep: 1, grace: 0 });
  await expectMirrored(to, db);
  await expectNoLeftovers(to);
});

test('nor does it open a masked snapshot, or take part in a rehearsal', async () => {
  const { db } = await openMirror();
  const masked = await takeSnapshot({ tables: [db], mask: ['note=null'] });
  const refused = { code: 1, stderr: expect.stringContaining('format version 2') };
  expect(await released('refresh', dirname(masked.url), ...queue)).toMatchObject(refused);

  const { url } = await takeSnapshot({ tables: [db] });
  const rehearsal = await beginRestore({ snapshot: url, rehearse: true });
  const resumed = await released('restore', url, '--resume', rehearsal.ref.id, '--replace', ...queue);
  expect(resumed).toMatchObject({ code: 2, stderr: expect.stringContaining('has no restore') });
  await rehearsal.step(({ staging }) => staging.drop());
});

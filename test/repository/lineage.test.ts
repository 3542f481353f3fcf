import { expect, test } from '@jest/globals';
import { nextBase } from '../../engine/repository/lineage.ts';
import { prune } from '../../engine/repository/prune.ts';
import { openStore } from '../../engine/store/destination.ts';
import { beginRefresh, copiedRun, takeRefresh, takeSnapshot } from '../support/engine.ts';
import { database, sql } from '../support/mysql.ts';
import { expectSameRows } from '../support/read-back.ts';
import { table } from '../support/sealing.ts';
import { tempDir } from '../support/stack.ts';

async function pruned(destination, rules) {
  const { removed, kept } = await prune(await openStore(destination), { destination, ...rules });
  return {
    removed: removed.map(({ id }) => id),
    kept: Object.fromEntries(kept.map(({ id, reason }) => [id, reason.code])),
  };
}

test('refreshes go on from a full snapshot that they overtook, and a prune keeps it until they have', async () => {
  const [db, destination] = [await database(table('t')), tempDir()];
  await takeSnapshot({ tables: [db], to: destination });
  // What the full snapshot is taken to cure.
  await sql(`SET sql_log_bin = 0; UPDATE ${db}.t SET note = 'unlogged' WHERE id = 1`);
  const slow = await copiedRun({ tables: [db], to: destination });
  await takeRefresh({ destination });
  await takeRefresh({ destination });
  const straddling = await beginRefresh({ destination });
  await pruned(destination, { keep: 1 });
  const [full, last] = [await slow.finish(), await straddling.finish()];
  expect((await pruned(destination, { keep: 1 })).kept).toEqual({ [full.id]: 'nextBase', [last.id]: 'newest' });

  const next = await takeRefresh({ destination });
  expect(next.base).toBe(full.id);
  await expectSameRows(next.url, db, 't');
  expect((await pruned(destination, { keep: 1 })).removed).toEqual([full.id, last.id]);
  expect((await takeRefresh({ destination })).base).toBe(next.id);
});

test("the origins of the first release's refreshes are found from their bases", () => {
  const overtaken = [{ id: '1' }, { id: '2' }, { id: '3', base: '1' }, { id: '4', base: '3' }];
  expect(nextBase(overtaken)).toEqual({ id: '2', origin: '2' });
  expect(nextBase([...overtaken, { id: '5', base: '2' }])).toEqual({ id: '5', origin: '2' });
  expect(nextBase(overtaken.slice(2))).toEqual({ id: '4', origin: '1' });
});

test('a prune counts each selection of tables and columns by itself', async () => {
  const [db, to] = [await database(table('t') + table('u')), tempDir()];
  const take = async (input) => (await takeSnapshot({ to, ...input })).id;
  const both = [`${db}.t`, `${db}.u`];
  const [older, full] = [await take({ tables: both }), await take({ tables: both.toReversed(), ranges: 2 })];
  const narrow = await take({ tables: both, excludeColumn: ['note'] });
  const [one, newest] = [await take({ tables: [`${db}.t`] }), (await takeRefresh({ destination: to })).id];
  expect((await pruned(to, { keep: 2 })).removed).toEqual([]);
  const kept = { [full]: 'newestOfSelection', [narrow]: 'newestOfSelection', [newest]: 'newest' };
  expect(await pruned(to, { keepWithin: '0', dryRun: true })).toEqual({ removed: [older, one], kept });
  expect(await pruned(to, { keep: 1 })).toEqual({ removed: [older, one], kept });
});

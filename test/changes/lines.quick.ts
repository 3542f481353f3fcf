import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { LineBatch } from '../../engine/changes/line-batch.ts';
import { LineSet } from '../../engine/changes/line-set.ts';
import { linesOf, SpillSpace } from '../../engine/changes/spill.ts';
import { DirectoryStore } from '../../engine/store/directory.ts';
import { seed } from '../support/arbitrary.ts';

const folder = mkdtempSync(join(tmpdir(), 'lines-'));
afterAll(() => rmSync(folder, { recursive: true }));

test('a set of lines gives each once and in order, with at most eight reads under way, however often it spilled', async () => {
  const store = new DirectoryStore(folder);
  const get = store.get.bind(store);
  const reads = { now: 0, most: 0 };
  store.get = (key) => ((reads.most = Math.max(reads.most, ++reads.now)), get(key).finally(() => reads.now--));
  const property = fc.asyncProperty(
    fc.array(fc.nat(400), { minLength: 200, maxLength: 700, size: 'max' }),
    async (numbers) => {
      const lines = new LineSet(new SpillSpace({ id: 'x', store }, 2 ** 12));
      for (const number of numbers) {
        lines.add('line ', String(number));
        if (lines.isFull) await lines.spill();
      }
      const drained = [];
      for await (const piece of lines.drain()) drained.push(...piece);
      expect(drained).toEqual([...new Set(numbers)].map((number) => `line ${number}`).sort());
    },
  );
  await fc.assert(property, { seed, numRuns: 4 });
  expect(reads.most).toBe(8);
});

test('a batch of lines sorts them as strings sort, however much they share', () => {
  const line = fc.string({ unit: fc.constantFrom('\t', ' ', '0', 'A', '~'), maxLength: 11 });
  const property = fc.property(
    fc.nat(9),
    fc.array(line, { minLength: 1, maxLength: 300, size: 'max' }),
    (stem, rests) => {
      const [batch, head] = [new LineBatch(), 'x'.repeat(stem)];
      for (const rest of rests) batch.add(head, rest);
      expect([...batch.sorted(64)].flatMap(linesOf)).toEqual([...new Set(rests)].map((rest) => head + rest).sort());
    },
  );
  fc.assert(property, { seed, numRuns: 200 });
});

import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ValueSet } from '../../engine/changes/value-set.ts';
import { seed } from '../support/arbitrary.ts';

const value = fc.oneof(fc.integer({ min: -200, max: 200 }), fc.maxSafeInteger(), fc.string({ maxLength: 2 }));

test('whatever the budget, exactly one piece of a set has a value or lacks it', () =>
  fc.assert(
    fc.asyncProperty(
      fc.array(value, { size: 'large' }),
      fc.array(value),
      fc.nat(3000),
      async (values, others, budget) => {
        const asked = [...values, ...others];
        const answers = asked.map(() => []);
        for await (const set of ValueSet.pieces(budget, async (piece) => values.forEach((one) => piece.add(one)))) {
          asked.forEach((one, nth) => {
            if (set.has(one)) answers[nth].push(true);
            if (set.lacks(one)) answers[nth].push(false);
          });
        }
        expect(answers).toEqual(asked.map((one) => [values.includes(one)]));
      },
    ),
    { seed, numRuns: 40 },
  ));

test('serial ids fit in one piece where as many strings do not', async () => {
  async function piecesFor(valueOf) {
    let pieces = 0;
    const fill = async (set) => Array.from({ length: 10_000 }, (_, id) => set.add(valueOf(id)));
    for await (const set of ValueSet.pieces(20_000, fill)) pieces += Number(!set.isEmpty);
    return pieces;
  }
  expect(await piecesFor(Number)).toBe(1);
  expect(await piecesFor(String)).toBeGreaterThan(40);
});

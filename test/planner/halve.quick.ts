import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Alphabet } from '../../engine/planner/alphabet.ts';
import { halvers, halveText } from '../../engine/planner/halve.ts';
import { effort, seed } from '../support/arbitrary.ts';

const pad = (value, digits = 2) => String(value).padStart(digits, '0');
const itself = (text) => text;
const unscaled = (text) => BigInt(text.replace(/[.:]/g, ''));
const signed = (value, format) => (value < 0 ? `-${format(-value)}` : format(value));
const instants = fc.date({ min: new Date('0001-01-01Z'), max: new Date('9999-12-31Z'), noInvalidDate: true });

const alphabet = new Alphabet();
for (const character of 'abcmxyz') alphabet.learn(character, character);

/** For each: its halver, its values as a key has them, and what those sort by. */
const kinds = {
  integers: [halvers.decimal, fc.bigInt(-(2n ** 63n), 2n ** 64n).map(String), BigInt],
  decimals: [halvers.decimal, fc.integer().map((value) => (value / 1000).toFixed(3)), unscaled],
  floats: [halvers.float, fc.float({ noNaN: true, noDefaultInfinity: true }).map(String), Number],
  dates: [halvers.date, instants.map((date) => date.toISOString().slice(0, 10)), itself],
  datetimes: [halvers.date, instants.map((date) => date.toISOString().replace('T', ' ').replace('Z', '000')), itself],
  times: [
    halvers.time,
    fc
      .integer({ min: -838 * 3600, max: 838 * 3600 })
      .map((value) =>
        signed(
          value,
          (all) => `${pad(Math.floor(all / 3600))}:${pad(Math.floor(all / 60) % 60)}:${pad(all % 60)}.000000`,
        ),
      ),
    unscaled,
  ],
  bytes: [
    halvers.bytes,
    fc.uint8Array({ minLength: 12, maxLength: 12 }).map((bytes) => Buffer.from(bytes).toString('hex').toUpperCase()),
    itself,
  ],
  uuids: [halvers.opaque, fc.uuid(), (text) => text.toLowerCase()],
  text: [
    (low, high) => halveText(alphabet, [...low], [...high], 0),
    fc.string({ unit: fc.constantFrom(...'abcmxyz') }),
    itself,
  ],
};

test.each(Object.keys(kinds))('the middle of two %s is greater than the first and at most the second', (kind) => {
  const [halve, values, order] = kinds[kind];
  const property = fc.property(values, values, (one, other) => {
    fc.pre(order(one) !== order(other));
    const [low, high] = order(one) < order(other) ? [one, other] : [other, one];
    const middle = order(halve(low, high));
    return order(low) < middle && middle <= order(high);
  });
  fc.assert(property, { seed, numRuns: 200 * effort });
});

test.each([
  ['decimal', '-10.0', '20.0', '5.0'],
  ['decimal', '-1', '0', '0'],
  ['float', '1', '2', '1.5'],
  ['float', '1', '1e20', '10000000000'],
  ['date', '2024-02-28', '2024-03-01', '2024-02-29'],
  ['time', '-01:00:00', '02:00:00', '00:30:00.000000'],
  ['bytes', 'AB00', 'AB80', 'AB40'],
])('%s: halfway from %s to %s is %s', (kind, low, high, middle) => {
  expect(halvers[kind](low, high)).toBe(middle);
});

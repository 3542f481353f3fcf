import { expect, test } from '@jest/globals';
import { parseInput, pruneInput, snapshotInput } from '../../contract/input.ts';
import { ageOf, loadLimitsOf } from '../../contract/settings.ts';
import { formatAge } from '../../contract/units.ts';

const age = (keepWithin) => parseInput(pruneInput, { destination: '/x', keepWithin }).keepWithin;
const rate = (maxRate) =>
  loadLimitsOf(parseInput(snapshotInput, { tables: ['a'], to: '/x', maxRate })).maxBytesPerSecond;

test.each([
  ['7days', '7d', 7 * 86_400],
  ['7D', '7d', 7 * 86_400],
  [' 7 Days ', '7d', 7 * 86_400],
  ['1 hour, 30 min', '1h30m', 5400],
  ['1.5H', '1.5h', 5400],
  ['2weeks', '2w', 14 * 86_400],
  ['1m500ms', '1m500ms', 60.5],
])('the age "%s" is stored as %s', (typed, stored, seconds) => {
  expect([age(typed), ageOf(age(typed))]).toEqual([stored, 1000 * seconds]);
});

test.each(['30d', '3d4h', '47h', '2h5m', '5m', '1m30s', '59s'])('the age %s is shown as it is typed', (typed) => {
  expect(formatAge(ageOf(typed))).toBe(typed);
});

test.each(['6M', '6 months', '7', '1 2h', 'day'])('the age "%s" is refused', (typed) => {
  expect(() => age(typed)).toThrow('M could mean minutes or months');
});

test.each(['10MB/s', '10 MiB / sec', '10mb/s', '10M', 10 * 2 ** 20])('the rate "%s" is 10 MB a second', (typed) => {
  expect(rate(typed)).toBe(10 * 2 ** 20);
});

test.each(['10Mb/s', '10Mbps', '10Mbit/s', '10MB/min'])('the rate "%s" is refused', (typed) => {
  expect(() => rate(typed)).toThrow('in bytes and not bits');
});

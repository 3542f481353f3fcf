import { crc32 } from 'node:zlib';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { allHaveChecksums } from '../../engine/binlog/checksum.ts';
import { effort, seed } from '../support/arbitrary.ts';

function packetsOf(events) {
  const [pieces, starts, ends] = [[], [], []];
  for (const event of events) {
    const [head, tail] = [Buffer.alloc(5), Buffer.alloc(4)];
    head.writeUInt32LE(event.length + 5);
    tail.writeUInt32LE(crc32(event));
    pieces.push(head, event, tail);
    starts.push((ends.at(-1) ?? 0) + 4);
    ends.push(starts.at(-1) + event.length + 5);
  }
  return { data: Buffer.concat(pieces), count: events.length, starts, ends };
}

test('events that are checked together pass, are left as they were, and fail if any one bit of one is wrong', () => {
  const events = fc.array(fc.uint8Array({ minLength: 19, maxLength: 90 }), { minLength: 1, maxLength: 20 });
  const property = fc.property(events, fc.nat(), fc.nat(), (events, which, where) => {
    const packets = packetsOf(events);
    const { data, starts, ends } = packets;
    expect(allHaveChecksums(packets)).toBe(true);
    expect(starts.map((start, nth) => new Uint8Array(data.subarray(start + 1, ends[nth] - 4)))).toEqual(events);

    const nth = which % events.length;
    const bit = where % (8 * (events[nth].length + 4));
    data[starts[nth] + 1 + (bit >> 3)] ^= 1 << (bit & 7);
    expect(allHaveChecksums(packets)).toBe(false);
  });
  fc.assert(property, { seed, numRuns: 300 * effort });
});

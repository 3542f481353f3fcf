import { crc32 } from 'node:zlib';

/** Most events are shorter than this, and a call into zlib takes as long as this many bytes do in a loop. */
const shortEvent = 400;

/** CRC-32's table for a byte, and after it those for a byte that one, two or three more follow. */
const table = new Int32Array(4 * 256);
for (let entry = 0; entry < table.length; entry++) {
  let crc = entry < 256 ? entry : table[entry - 256]!;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb8_8320 : 0);
  table[entry] = crc;
}

function shortCrc(data: Buffer, at: number, end: number): number {
  let crc = -1;
  for (; at + 4 <= end; at += 4) {
    crc =
      table[768 + ((crc ^ data[at]!) & 255)]! ^
      table[512 + (((crc >>> 8) ^ data[at + 1]!) & 255)]! ^
      table[256 + (((crc >>> 16) ^ data[at + 2]!) & 255)]! ^
      table[(crc >>> 24) ^ data[at + 3]!]!;
  }
  for (; at < end; at++) crc = table[(crc ^ data[at]!) & 255]! ^ (crc >>> 8);
  return ~crc;
}

/** Whether an event ends in the CRC-32 of the rest of it. */
export function hasChecksum(data: Buffer, start: number, end: number): boolean {
  const crc = end - start < shortEvent ? shortCrc(data, start, end - 4) : crc32(data.subarray(start, end - 4)) | 0;
  return crc === data.readInt32LE(end - 4);
}

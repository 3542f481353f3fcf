import { crc32 } from 'node:zlib';
import type { PacketRows } from '../columns/packet-rows.ts';

/** The CRC-32 of any bytes that end in the CRC-32 of the rest of them. */
const residue = 0x2144_df1c;
/** After such bytes, these four and a zero take the CRC back to where it begins. */
const bridge = 0x2ac0_d92f;

export const hasChecksum = (data: Buffer, start: number, end: number): boolean =>
  crc32(data.subarray(start, end)) === residue;

/**
 * Whether every event of these packets has its checksum. A call into zlib for each would take longer than all else that
 * is done with small events, so the packets' headers are overwritten with bridges, and one call covers them all.
 */
export function allHaveChecksums({ data, starts, ends, count }: PacketRows): boolean {
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  for (let index = 1; index < count; index++) view.setUint32(starts[index]! - 4, bridge, true);
  return hasChecksum(data, starts[0]! + 1, ends[count - 1]!);
}

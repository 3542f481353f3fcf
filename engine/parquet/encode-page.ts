import type { Encoding, SchemaElement } from 'hyparquet';
import type { Column } from '../columns/batch.ts';
import { listAt, scratchFor, type Scratch } from '../columns/kernels.ts';

// Written by hand because Parquet libraries take a JavaScript value, or an Arrow copy, of every field: the fastest
// needed twice the processor time of a whole copy. The delta encodings leave zstd less to do.

/** A column in the scratch memory, with room to encode it. */
export type Staged = Scratch &
  Record<'head' | 'values' | 'offsets' | 'present' | 'prefixes' | 'lengths' | 'rests', number>;

/** A page's values are joined in memory to be read, so those of a larger one are stored whole. */
export const maxPrefixedBytes = 8 * 2 ** 20;
const sampledValues = 64;

/** Valid until the scratch memory is next used. */
export function stage(column: Column, rows: number): Staged {
  const { width, size, count } = column;
  // Each of `values` and `rests` has an area before it, for all that precedes the values in a page.
  const head = 1024 + 9 * rows;
  const rests = width === 0 && size <= maxPrefixedBytes ? size : 0;
  const staged = scratchFor({
    ...{ head, spare: head, values: size, beforeRests: head, rests },
    ...{ offsets: 4 * count + 4, present: rows, prefixes: 4 * count, lengths: 4 * count },
  });
  column.values.copy(staged.bytes, staged.values, 0, size);
  if (width === 0) listAt(staged, staged.offsets, count + 1).set(column.offsets.subarray(0, count + 1));
  return staged;
}

/** The definition levels: one run if no value is NULL, else a bit for each row. Returns their end. */
function writeLevels(staged: Staged, column: Column, rows: number): number {
  const { kernels, bytes, head, present } = staged;
  const isFull = column.count === rows;
  let end = head + 4;
  let header = isFull ? 2 * rows : 2 * Math.ceil(rows / 8) + 1;
  for (; header >= 0x80; header >>>= 7) bytes[end++] = header | 0x80;
  bytes[end++] = header;
  if (isFull) bytes[end++] = 1;
  else {
    bytes.set(column.present.subarray(0, rows), present);
    end = kernels.packBits(present, rows, end);
  }
  bytes.writeUInt32LE(end - head - 4, head);
  return end;
}

/** Whether the first values share a fifth of their bytes with their neighbours, as those of a key do. */
function sharesPrefixes({ kernels, values, offsets, prefixes, lengths, rests }: Staged, column: Column): boolean {
  if (column.size > maxPrefixedBytes) return false;
  const count = Math.min(column.count, sampledValues);
  return kernels.splitPrefixes(values, offsets, count, prefixes, lengths, rests) < 0.8 * column.sizeOfFirst(count);
}

export interface Page {
  encoding: Encoding;
  /** Valid until the scratch memory is next used. */
  body: Buffer;
}

/** A version 1 data page. */
export function encodePage(staged: Staged, column: Column, rows: number, element: SchemaElement): Page {
  const { kernels, bytes, head, values, offsets, prefixes, lengths, rests } = staged;
  const { count, width, size } = column;
  const start = element.repetition_type === 'OPTIONAL' ? writeLevels(staged, column, rows) : head;
  const ending = (encoding: Encoding, end: number): Page => ({ encoding, body: bytes.subarray(head, end) });
  /** The head moves up to the values, which is less to copy than the other way round. */
  const followedBy = (encoding: Encoding, end: number, data: number, length: number): Page => {
    bytes.copyWithin(data - (end - head), head, end);
    return { encoding, body: bytes.subarray(data - (end - head), data + length) };
  };
  const packLengths = (list: number, to: number): number => kernels.packDeltas(list, count, 4, to, 32);

  if (element.type === 'BOOLEAN') return ending('PLAIN', kernels.packBits(values, count, start));
  if (width > 0) {
    const isInteger = element.type === 'INT32' || element.type === 'INT64';
    const end = isInteger && count > 0 ? kernels.packDeltas(values, count, width, start, width === 4 ? 24 : 32) : 0;
    return end > 0 ? ending('DELTA_BINARY_PACKED', end) : followedBy('PLAIN', start, values, size);
  }
  if (sharesPrefixes(staged, column)) {
    const restBytes = kernels.splitPrefixes(values, offsets, count, prefixes, lengths, rests);
    return followedBy('DELTA_BYTE_ARRAY', packLengths(lengths, packLengths(prefixes, start)), rests, restBytes);
  }
  kernels.lengthsOf(offsets, count, lengths);
  return followedBy('DELTA_LENGTH_BYTE_ARRAY', packLengths(lengths, start), values, size);
}

import type { SchemaElement } from 'hyparquet';
import type { Column } from '../columns/batch.ts';
import { listAt, scratchFor, type Scratch } from '../columns/kernels.ts';

// Written by hand because Parquet libraries take a JavaScript value, or an Arrow copy, of every field: the fastest
// needed twice the processor time of a whole copy.
//
// Every page is PLAIN. The DELTA encodings are smaller, but Spark 3.5.5 returns wrong strings from one of them with no
// error, and before Iceberg 1.11 Spark's vectorised Iceberg reader knows none.

/** A column in the scratch memory, with room to encode it. */
export type Staged = Scratch & Record<'head' | 'values' | 'offsets' | 'present', number>;

/** Valid until the scratch memory is next used. */
export function stage(column: Column, rows: number): Staged {
  const { width, size, count } = column;
  // The head has room for all that a page holds besides the values, so that a huge value is never there twice.
  const staged = scratchFor({ head: 1024 + 5 * rows, values: size, offsets: 4 * count + 4, present: rows });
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

/** A version 1 data page, valid until the scratch memory is next used. It overwrites the staged values. */
export function encodePage(staged: Staged, column: Column, rows: number, element: SchemaElement): Buffer {
  const { kernels, bytes, head, values, offsets } = staged;
  const { count, width, size } = column;
  const start = element.repetition_type === 'OPTIONAL' ? writeLevels(staged, column, rows) : head;
  if (element.type === 'BOOLEAN') return bytes.subarray(head, kernels.packBits(values, count, start));
  if (width === 0) return bytes.subarray(head, kernels.addLengths(values, offsets, count, start));
  // The levels move up to the values, which is less to copy than the other way round.
  const first = values - (start - head);
  bytes.copyWithin(first, head, start);
  return bytes.subarray(first, values + size);
}

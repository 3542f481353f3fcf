import type { Encoding } from 'hyparquet';
import type { Column } from '../columns/batch.ts';
import { PageBuffer } from './page-buffer.ts';

// Written by hand because Parquet libraries take a JavaScript value, or an Arrow copy, of every field: the fastest
// needed twice the processor time of a whole copy. A column batch already holds values as these encodings want them.

const page = new PageBuffer();

const blockSize = 128;
const miniblocks = 4;
const deltas = new Int32Array(blockSize);

/** The definition levels: one run if no value is NULL, else a bit for each row. */
function writeLevels(column: Column, rows: number): void {
  page.size = 4;
  if (column.count === rows) {
    page.varint(2 * rows);
    page.varint(1);
  } else {
    page.varint(2 * Math.ceil(rows / 8) + 1);
    page.pack(column.present, rows, 1);
  }
  page.bytes.writeUInt32LE(page.size - 4, 0);
}

/** The values' lengths as DELTA_BINARY_PACKED, with one bit width for all the miniblocks of a block. */
function writeLengths({ offsets, count }: Column): void {
  for (const value of [blockSize, miniblocks, count]) page.varint(value);
  page.zigzag(count > 0 ? offsets[1]! : 0);
  for (let first = 1; first < count; first += blockSize) {
    const used = Math.min(blockSize, count - first);
    let min = offsets[first + 1]! - 2 * offsets[first]! + offsets[first - 1]!;
    let max = min;
    for (let index = 0, at = first; index < used; index++, at++) {
      const delta = offsets[at + 1]! - 2 * offsets[at]! + offsets[at - 1]!;
      deltas[index] = delta;
      if (delta < min) min = delta;
      if (delta > max) max = delta;
    }
    for (let index = 0; index < used; index++) deltas[index]! -= min;
    deltas.fill(0, used);
    const width = 32 - Math.clz32(max - min);
    page.zigzag(min);
    for (let miniblock = 0; miniblock < miniblocks; miniblock++) page.varint(miniblock * 32 < used ? width : 0);
    if (width > 0) page.pack(deltas, 32 * Math.ceil(used / 32), width);
  }
}

export const encodingOf = (width: number): Encoding => (width === 0 ? 'DELTA_LENGTH_BYTE_ARRAY' : 'PLAIN');

/** The body of a version 1 data page, valid until the next call. A width of one byte means BOOLEAN. */
export function encodePage(column: Column, rows: number, optional: boolean): Buffer {
  page.reset(column.size + 5 * rows + 1024);
  if (optional) writeLevels(column, rows);
  if (column.width === 0) writeLengths(column);
  if (column.width === 1) page.pack(column.values, column.count, 1);
  else page.size += column.values.copy(page.bytes, page.size, 0, column.size);
  return page.bytes.subarray(0, page.size);
}

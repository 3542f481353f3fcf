import type { ColumnMetaData, SchemaElement } from 'hyparquet';
import type { Column } from '../columns/batch.ts';

type Bound = boolean | number | bigint | Buffer;

/** Longer values are cut to this. The footer's encoder cuts them shorter still, and rounds the maximum up. */
const keptBytes = 256;
export const storedBytes = 64;

/** The indexes of the least and the greatest value, each with a loop of its own so that it stays monomorphic. */
type FindExtremes = (column: Column) => [number, number];

function numeric(read: (column: Column) => ArrayLike<number>): FindExtremes {
  return (column) => {
    const values = read(column);
    let [least, greatest] = [0, 0];
    let min = values[0]!;
    let max = min;
    for (let index = 1; index < column.count; index++) {
      const value = values[index]!;
      if (value < min) [min, least] = [value, index];
      else if (value > max) [max, greatest] = [value, index];
    }
    return [least, greatest];
  };
}

const ofInt64: FindExtremes = ({ values, count }) => {
  const words = new Int32Array(values.buffer, 0, 2 * count);
  let least = 0;
  let greatest = 0;
  for (let at = 2; at < words.length; at += 2) {
    const high = words[at + 1]!;
    const low = words[at]! >>> 0;
    if (high < words[least + 1]! || (high === words[least + 1] && low < words[least]! >>> 0)) least = at;
    if (high > words[greatest + 1]! || (high === words[greatest + 1] && low > words[greatest]! >>> 0)) greatest = at;
  }
  return [least / 2, greatest / 2];
};

function compareBytes(view: DataView, one: number, oneEnd: number, other: number, otherEnd: number): number {
  for (; one + 4 <= oneEnd && other + 4 <= otherEnd; one += 4, other += 4) {
    if (view.getInt32(one, true) !== view.getInt32(other, true)) break;
  }
  for (; one < oneEnd && other < otherEnd; one++, other++) {
    const difference = view.getUint8(one) - view.getUint8(other);
    if (difference !== 0) return difference;
  }
  return oneEnd - one - (otherEnd - other);
}

/** A value's first three bytes as a number, which orders most pairs without a loop. */
const headOf = (view: DataView, start: number, end: number): number =>
  (view.getUint32(start) >>> 8) & (end - start >= 3 ? 0xffffff : ~(0xffffff >> (8 * (end - start))));

const ofBytes: FindExtremes = ({ view, offsets, count }) => {
  let least = 0;
  let greatest = 0;
  let leastHead = headOf(view, 0, offsets[1]!);
  let greatestHead = leastHead;
  for (let index = 1; index < count; index++) {
    const start = offsets[index]!;
    const end = offsets[index + 1]!;
    const head = headOf(view, start, end);
    if (head >= greatestHead && compareBytes(view, start, end, offsets[greatest]!, offsets[greatest + 1]!) > 0) {
      greatest = index;
      greatestHead = head;
    } else if (head <= leastHead && compareBytes(view, start, end, offsets[least]!, offsets[least + 1]!) < 0) {
      least = index;
      leastHead = head;
    }
  }
  return [least, greatest];
};

/** Big-endian two's complement: the first byte has the sign. */
const ofWideDecimal: FindExtremes = ({ view, width, count }) => {
  const compare = (one: number, other: number): number =>
    view.getInt8(one) - view.getInt8(other) || compareBytes(view, one, one + width, other, other + width);
  let least = 0;
  let greatest = 0;
  for (let at = width; at < count * width; at += width) {
    if (compare(at, greatest) > 0) greatest = at;
    else if (compare(at, least) < 0) least = at;
  }
  return [least / width, greatest / width];
};

const byType: Record<string, [FindExtremes, (bytes: Buffer) => Bound]> = {
  BOOLEAN: [numeric(({ values }) => values), (bytes) => bytes[0] === 1],
  INT32: [numeric(({ values, count }) => new Int32Array(values.buffer, 0, count)), (bytes) => bytes.readInt32LE()],
  FLOAT: [numeric(({ values, count }) => new Float32Array(values.buffer, 0, count)), (bytes) => bytes.readFloatLE()],
  DOUBLE: [numeric(({ values, count }) => new Float64Array(values.buffer, 0, count)), (bytes) => bytes.readDoubleLE()],
  INT64: [ofInt64, (bytes) => bytes.readBigInt64LE()],
  FIXED_LEN_BYTE_ARRAY: [
    ofWideDecimal,
    (bytes) => BigInt.asIntN(8 * bytes.length, BigInt(`0x${bytes.toString('hex')}`)),
  ],
  BYTE_ARRAY: [ofBytes, (bytes) => Buffer.from(bytes.subarray(0, keptBytes))],
};

const isLess = (one: Bound, other: Bound): boolean =>
  Buffer.isBuffer(one) ? one.compare(other as Buffer) < 0 : one < other;

/** By their Thrift field numbers: NULLs, maximum, minimum, and whether each of those two is exact. */
export interface StoredStatistics {
  field_3: bigint;
  field_5?: Uint8Array;
  field_6?: Uint8Array;
  field_7?: boolean;
  field_8?: boolean;
}

/** The minimum, the maximum and the NULLs of one column of one row group. */
export class ChunkStatistics {
  private min?: Bound;
  private max?: Bound;
  private nulls = 0;

  constructor(private readonly element: SchemaElement) {}

  add(column: Column, rows: number): void {
    this.nulls += rows - column.count;
    if (column.count === 0) return;
    const [find, read] = byType[this.element.type!]!;
    const [min, max] = find(column).map((index) => read(column.bytesAt(index))) as [Bound, Bound];
    if (this.min === undefined || isLess(min, this.min)) this.min = min;
    if (this.max === undefined || isLess(this.max, max)) this.max = max;
  }

  /** A chunk's statistics from the format's own fields, for its place in another footer. */
  static carry(element: SchemaElement, stored: StoredStatistics): ColumnMetaData['statistics'] {
    const statistics = new ChunkStatistics(element);
    const [, read] = byType[element.type!]!;
    [statistics.max, statistics.min] = [stored.field_5, stored.field_6].map(
      (bytes) => bytes && read(Buffer.from(bytes)),
    );
    statistics.nulls = Number(stored.field_3);
    return { ...statistics.toFooter(), is_max_value_exact: stored.field_7, is_min_value_exact: stored.field_8 };
  }

  toFooter(): { min_value?: Bound; max_value?: Bound; null_count: bigint } {
    const { type, converted_type } = this.element;
    const stored = (bound: Bound | undefined, zero: number): Bound | undefined => {
      // The encoder would scale a number, but takes a bigint as it is.
      if (converted_type === 'DECIMAL' && typeof bound === 'number') return BigInt(bound);
      // The format asks for -0 as a minimum and +0 as a maximum, whichever the values hold.
      return bound === 0 && type !== 'INT32' ? zero : bound;
    };
    return { min_value: stored(this.min, -0), max_value: stored(this.max, 0), null_count: BigInt(this.nulls) };
  }
}

import { zip } from '../../contract/zip.ts';

/** One column's values, laid out as a Parquet page wants them: little-endian, back to back, with no gap for NULL. */
export class Column {
  /** For each row, 1 unless it is NULL. */
  present = new Uint8Array(0);
  values = Buffer.allocUnsafeSlow(0);
  view = new DataView(this.values.buffer);
  /** Bytes used in `values`. */
  size = 0;
  /** Values held, which is rows less NULLs. */
  count = 0;
  /** If `width` is 0: where each value starts, and after those where the last ends. */
  offsets = new Int32Array(1);
  /** By row, the exact form of each value that Parquet cannot hold as it is. See docs/format.md. */
  readonly originals = new Map<number, string>();

  /** `width` is the bytes in each value, or 0 if that varies. */
  constructor(readonly width: number) {}

  reserveRows(rows: number): void {
    if (rows <= this.present.length) return;
    const { present, offsets } = this;
    (this.present = new Uint8Array(2 * rows)).set(present);
    if (this.width === 0) (this.offsets = new Int32Array(2 * rows + 1)).set(offsets);
  }

  /** Makes room for this many more bytes. */
  reserveBytes(bytes: number): void {
    const needed = this.size + bytes;
    if (needed <= this.values.length) return;
    const values = Buffer.allocUnsafeSlow(Math.max(needed, 2 * this.values.length));
    this.values.copy(values, 0, 0, this.size);
    [this.values, this.view] = [values, new DataView(values.buffer)];
  }

  /** The bytes of the value at this index among the values, not among the rows. */
  bytesAt(index: number): Buffer {
    if (this.width > 0) return this.values.subarray(index * this.width, (index + 1) * this.width);
    return this.values.subarray(this.offsets[index], this.offsets[index + 1]);
  }

  /** The size of its first values, if their width varies. */
  sizeOfFirst(count: number): number {
    return this.offsets[count]!;
  }

  /** Takes in fixed-width values that were written past its end. */
  grow(count: number): void {
    this.count += count;
    this.size += count * this.width;
  }

  /** Appends fixed-width values that lie back to back. */
  appendFixed(source: Buffer, start: number, count: number): void {
    this.reserveBytes(count * this.width);
    source.copy(this.values, this.size, start, start + count * this.width);
    this.grow(count);
  }

  /** The same for values of varying width, whose offsets are written already. */
  appendVarying(source: Buffer, start: number, count: number): void {
    const bytes = this.offsets[this.count + count]! - this.size;
    this.reserveBytes(bytes);
    this.size += source.copy(this.values, this.size, start, start + bytes);
    this.count += count;
  }

  appendBytes(bytes: Uint8Array): void {
    this.reserveBytes(bytes.length);
    this.values.set(bytes, this.size);
    this.size += bytes.length;
    this.count++;
    if (this.width === 0) this.offsets[this.count] = this.size;
  }

  /** Appends, at `firstRow`, some rows of another column. `runs` has the first row and the end of each run of them. */
  appendRuns(other: Column, runs: number[], firstRow: number): void {
    const { width } = this;
    const hasNulls = other.present.subarray(0, runs.at(-1)).includes(0);
    let [row, value] = [0, 0];
    const valueAt = (target: number): number => {
      if (!hasNulls) return target;
      for (; row < target; row++) value += other.present[row]!;
      return value;
    };
    this.reserveRows(firstRow + (runs.at(-1) ?? 0));
    this.reserveBytes(other.size);
    for (let run = 0, to = firstRow; run < runs.length; run += 2) {
      const [start, end] = [runs[run]!, runs[run + 1]!];
      const [first, last] = [valueAt(start), valueAt(end)];
      const [from, until] = width > 0 ? [first * width, last * width] : [other.offsets[first]!, other.offsets[last]!];
      this.present.set(other.present.subarray(start, end), to);
      if (width === 0) {
        const [{ offsets, count }, shift] = [this, this.size - from];
        for (let index = first + 1; index <= last; index++)
          offsets[count + index - first] = other.offsets[index]! + shift;
      }
      for (let at = start; other.originals.size > 0 && at < end; at++) {
        const original = other.originals.get(at);
        if (original !== undefined) this.originals.set(to + at - start, original);
      }
      this.size += other.values.copy(this.values, this.size, from, until);
      this.count += last - first;
      to += end - start;
    }
  }

  clear(): void {
    this.size = this.count = 0;
    this.originals.clear();
    // One huge row must not set the memory of the rest of the run.
    if (this.values.length > 8 * batchBytes) {
      this.values = Buffer.allocUnsafeSlow(0);
      this.view = new DataView(this.values.buffer);
    }
  }
}

/** The size at which a batch is passed on. It stays in the processor's cache, and gives zstd enough to work with. */
export const batchBytes = 2 * 2 ** 20;

/** Rows held column by column in reused buffers: the one in-memory form of rows. */
export class ColumnBatch {
  rows = 0;
  readonly columns: Column[];

  constructor(widths: number[]) {
    this.columns = widths.map((width) => new Column(width));
  }

  /** What it occupies, counting a row's mark and offset in each column, so that NULLs fill a batch too. */
  get bytes(): number {
    let bytes = 0;
    for (const { size, width, originals } of this.columns) {
      bytes += size + this.rows * (width > 0 ? 1 : 5) + 64 * originals.size;
    }
    return bytes;
  }

  /** Appends the rows of another batch of the same columns, apart from those that are dropped: in all columns, or `only` in some. */
  append(other: ColumnBatch, isDropped: (row: number) => boolean, only?: number[]): void {
    const runs: number[] = [];
    let kept = 0;
    for (let row = 0; row < other.rows; row++) {
      if (isDropped(row)) continue;
      if (runs.at(-1) === row) runs[runs.length - 1]!++;
      else runs.push(row, row + 1);
      kept++;
    }
    for (const [index, [column, source]] of zip(this.columns, other.columns).entries()) {
      if (!only || only.includes(index)) column.appendRuns(source, runs, this.rows);
    }
    this.rows += kept;
  }

  clear(): void {
    this.rows = 0;
    for (const column of this.columns) column.clear();
  }
}

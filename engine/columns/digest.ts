import type { Column } from './batch.ts';

// Hashes of values and rows, by which two sets of rows are compared in any order. A hash is two lanes of 32 bits. They
// guard against accidents, not against an adversary.

const [primeA, primeB] = [0x85eb_ca6b, 0xc2b2_ae35];

function mix(lane: number, word: number, prime: number): number {
  const product = Math.imul(lane ^ word, prime);
  const folded = Math.imul(product ^ (product >>> 15), 0x27d4_eb2f);
  return folded ^ (folded >>> 13);
}

/** A hash for each row of a batch, of the columns that were added since `reset`. */
export class RowHashes {
  rows = 0;
  private lanes = new Int32Array(0);

  reset(rows: number): this {
    if (this.lanes.length < 2 * rows) this.lanes = new Int32Array(4 * rows);
    this.lanes.fill(1, 0, 2 * rows);
    this.rows = rows;
    return this;
  }

  copy(other: RowHashes): this {
    this.reset(other.rows).lanes.set(other.lanes.subarray(0, 2 * other.rows));
    return this;
  }

  add({ present, view, offsets, width, originals }: Column): this {
    for (let row = 0, value = 0; row < this.rows; row++) {
      if (present[row] === 0) this.absorb(row, view, 0, -1);
      else if (width > 0) this.absorb(row, view, width * value++, width);
      else this.absorb(row, view, offsets[value]!, offsets[value + 1]! - offsets[value++]!);
    }
    for (const [row, original] of originals) {
      const bytes = Buffer.from(original);
      this.absorb(row, new DataView(bytes.buffer), bytes.byteOffset, bytes.length);
    }
    return this;
  }

  /** 52 bits of a row's hash. */
  at(row: number): number {
    return (this.lanes[2 * row]! >>> 12) * 2 ** 32 + (this.lanes[2 * row + 1]! >>> 0);
  }

  /** Writes a row's two lanes. */
  write(row: number, into: Int32Array, at: number): void {
    into[at] = this.lanes[2 * row]!;
    into[at + 1] = this.lanes[2 * row + 1]!;
  }

  /** Added up, so that neither the order of rows nor that of batches matters, and a row that is there twice counts twice. */
  total(): bigint {
    let [high, low] = [0, 0];
    for (let row = 0; row < this.rows; row++) {
      high += this.lanes[2 * row]!;
      low += this.lanes[2 * row + 1]!;
    }
    return (BigInt(high) << 64n) + BigInt(low);
  }

  /** A length of -1 stands for NULL. */
  private absorb(row: number, view: DataView, start: number, length: number): void {
    const { lanes } = this;
    const end = start + length;
    let a = mix(lanes[2 * row]!, length, primeA);
    let b = mix(lanes[2 * row + 1]!, length, primeB);
    let at = start;
    for (; at + 4 <= end; at += 4) {
      const word = view.getInt32(at, true);
      a = mix(a, word, primeA);
      b = mix(b, word, primeB);
    }
    let tail = 0;
    for (; at < end; at++) tail = (tail << 8) | view.getUint8(at);
    lanes[2 * row] = mix(a, tail, primeA);
    lanes[2 * row + 1] = mix(b, tail, primeB);
  }
}

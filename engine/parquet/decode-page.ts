import type { Column } from '../columns/batch.ts';

/** Thrown for a page that breaks the format; the reader says which part it is in. */
export class BadPage extends Error {}

function need(condition: boolean, problem: string): void {
  if (!condition) throw new BadPage(problem);
}

/** A cursor that cannot leave its page. */
class PageReader {
  at = 0;

  constructor(readonly bytes: Buffer) {}

  take(length: number): Buffer {
    need(length >= 0 && this.at + length <= this.bytes.length, 'a page ends early');
    return this.bytes.subarray(this.at, (this.at += length));
  }

  varint(): number {
    let value = 0;
    for (let scale = 1; ; scale *= 0x80) {
      need(this.at < this.bytes.length && scale < 2 ** 40, 'a number in a page has no end');
      const byte = this.bytes[this.at++]!;
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
  }

  zigzag(): number {
    const value = this.varint();
    return value % 2 === 0 ? value / 2 : -(value + 1) / 2;
  }
}

function unpackBits(bits: Buffer, into: Uint8Array, count: number): number {
  let ones = 0;
  for (let index = 0; index < count; index++) ones += into[index] = (bits[index >> 3]! >> (index & 7)) & 1;
  return ones;
}

/** Returns how many values are present. */
function readLevels(page: PageReader, present: Uint8Array, rows: number): number {
  const levels = new PageReader(page.take(page.take(4).readUInt32LE()));
  const header = levels.varint();
  if (header % 2 === 1) return unpackBits(levels.take(Math.ceil(rows / 8)), present, rows);
  need(header === 2 * rows && levels.varint() === 1, 'its NULLs are not encoded as rangesnap does it');
  present.fill(1, 0, rows);
  return rows;
}

/** DELTA_BINARY_PACKED lengths, summed into offsets. Returns their total. */
function readLengths(page: PageReader, offsets: Int32Array, count: number): number {
  const [blockSize, miniblocks] = [page.varint(), page.varint()];
  need(blockSize === 128 && miniblocks === 4 && page.varint() === count, 'its lengths do not match its values');
  let length = page.zigzag();
  let total = 0;
  let done = 0;
  const push = (): void => {
    if (length < 0 || (total += length) > page.bytes.length) throw new BadPage('a value is longer than its page');
    offsets[++done] = total;
  };
  if (count > 0) push();
  while (done < count) {
    const min = page.zigzag();
    for (const width of page.take(miniblocks)) {
      if (done === count) break;
      need(width <= 32, 'a length has too many bits');
      const packed = page.take(4 * width);
      for (let index = 0, bit = 0; index < 32 && done < count; index++) {
        let delta = 0;
        for (let got = 0; got < width;) {
          const bits = Math.min(8 - (bit & 7), width - got);
          delta |= ((packed[bit >> 3]! >> (bit & 7)) & ((1 << bits) - 1)) << got;
          got += bits;
          bit += bits;
        }
        length += min + (delta >>> 0);
        push();
      }
    }
  }
  return total;
}

/** The reverse of `encodePage`, into an empty column. */
export function decodePage(bytes: Buffer, rows: number, optional: boolean, column: Column): void {
  const page = new PageReader(bytes);
  column.reserveRows(rows);
  const count = optional ? readLevels(page, column.present, rows) : rows;
  if (!optional) column.present.fill(1, 0, rows);
  const size = column.width === 0 ? readLengths(page, column.offsets, count) : count * column.width;
  const values = page.take(column.width === 1 ? Math.ceil(count / 8) : size);
  need(page.at === bytes.length, 'a page has bytes left over');
  column.reserveBytes(size);
  if (column.width === 1) unpackBits(values, column.values, count);
  else values.copy(column.values);
  column.size = size;
  column.count = count;
}

import type { TableSchema } from '../../../contract/manifest.ts';
import { keyColumnsOf, valueSeparator } from '../../changes/followed-key.ts';
import { Column, type ColumnBatch } from '../../columns/batch.ts';
import { hexOf } from '../../columns/digits.ts';
import { formatColumn, type Formatter } from '../../columns/format.ts';
import { originalMark } from '../../columns/logged-keys.ts';
import { typeOf } from '../../columns/types.ts';

const prime = 0x9e37_79b1;

function hashBytes(hash: number, view: DataView, start: number, end: number): number {
  for (; start + 4 <= end; start += 4) {
    hash = Math.imul(hash ^ view.getInt32(start, true), prime);
    hash ^= hash >>> 15;
  }
  for (; start < end; start++) hash = Math.imul(hash ^ view.getUint8(start), prime);
  return Math.imul(hash ^ (hash >>> 15), prime);
}

/** Finds the rows of a batch whose keys have certain fingerprints. Nearly all others cost it a hash and no string. */
export class KeyFilter {
  /** The key's columns among a part's. */
  readonly indexes: number[];
  private readonly formats: (Formatter | undefined)[];
  private readonly texts: Column[];
  private readonly wanted: Set<string>;
  private readonly hashBits: Uint8Array;
  private readonly shift: number;

  constructor(schema: TableSchema, fingerprints: string[]) {
    const columns = keyColumnsOf(schema);
    this.indexes = columns.map(({ index }) => index);
    this.formats = columns.map(({ schema, logged }) => logged.format ?? typeOf(schema).format);
    this.texts = columns.map(() => new Column(0));
    this.wanted = new Set(fingerprints);
    this.shift = Math.max(2, Math.clz32(fingerprints.length) - 6);
    this.hashBits = new Uint8Array(2 ** (29 - this.shift));
    for (const fingerprint of fingerprints) {
      const values = fingerprint.split(valueSeparator).map((hex) => Buffer.from(hex, 'hex'));
      const hash = values.reduce(
        (sum, bytes) => hashBytes(sum, new DataView(bytes.buffer, bytes.byteOffset), 0, bytes.length),
        0,
      );
      this.hashBits[(hash >>> this.shift) >> 3]! |= 1 << ((hash >>> this.shift) & 7);
    }
  }

  find(batch: ColumnBatch): number[] {
    const stored = this.indexes.map((index) => batch.columns[index]!);
    const columns = stored.map((column, nth) => {
      const format = this.formats[nth];
      if (format) formatColumn(column, batch.rows, format, this.texts[nth]!);
      return format ? this.texts[nth]! : column;
    });
    if (stored.some(({ originals }) => originals.size > 0)) return this.findAmongOriginals(batch.rows, stored, columns);

    const found: number[] = [];
    const { hashBits, shift } = this;
    for (let row = 0; row < batch.rows; row++) {
      let hash = 0;
      for (const { view, offsets } of columns) hash = hashBytes(hash, view, offsets[row]!, offsets[row + 1]!);
      if (!((hashBits[(hash >>> shift) >> 3]! >> ((hash >>> shift) & 7)) & 1)) continue;
      if (this.wanted.has(columns.map((column) => hexOf(column.bytesAt(row))).join(valueSeparator))) found.push(row);
    }
    return found;
  }

  /** A zero date is NULL in its column, so here values and rows do not keep step. */
  private findAmongOriginals(rows: number, stored: Column[], columns: Column[]): number[] {
    const next = columns.map(() => 0);
    return Array.from({ length: rows }, (_, row) => row).filter((row) => {
      const values = columns.map((column, nth) => {
        const own = column.present[row] ? hexOf(column.bytesAt(next[nth]!++)) : '';
        const original = stored[nth]!.originals.get(row);
        if (original === undefined) return own;
        if (original.startsWith('utf8mb4:')) return original.slice('utf8mb4:'.length).toUpperCase();
        return (this.formats[nth] ? '' : originalMark) + hexOf(Buffer.from(original));
      });
      return this.wanted.has(values.join(valueSeparator));
    });
  }
}

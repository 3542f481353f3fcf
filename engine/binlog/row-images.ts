import type { ReadLogged } from '../columns/logged-values.ts';
import { typeCodes } from '../columns/type-codes.ts';
import type { Cursor, RowsKind } from './events.ts';
import type { LoggedColumn } from './table-map.ts';

/** In `Image.starts`: the image leaves the column out, or has it as NULL. */
export const [absent, isNull] = [-1, -2];

/** Where each column's value lies in one image of a row. Nothing is decoded unless it is asked for. */
export class Image {
  readonly starts: Int32Array;
  readonly ends: Int32Array;
  /** The first `count` entries are the columns that the event's images hold. */
  private readonly held: Int32Array;
  private count = 0;

  constructor(private readonly sizes: Int32Array) {
    this.starts = new Int32Array(sizes.length);
    this.ends = new Int32Array(sizes.length);
    this.held = new Int32Array(sizes.length);
  }

  readBitmap(body: Cursor): void {
    const { data, at } = body;
    this.count = 0;
    for (let ordinal = 0; ordinal < this.sizes.length; ordinal++) {
      if ((data[at + (ordinal >> 3)]! >> (ordinal & 7)) & 1) this.held[this.count++] = ordinal;
      else this.starts[ordinal] = absent;
    }
    body.at += (this.sizes.length + 7) >> 3;
  }

  read(body: Cursor): void {
    const { data, at: nulls } = body;
    const { starts, ends, held, sizes, count } = this;
    let at = nulls + ((count + 7) >> 3);
    for (let nth = 0; nth < count; nth++) {
      const ordinal = held[nth]!;
      if ((data[nulls + (nth >> 3)]! >> (nth & 7)) & 1) {
        starts[ordinal] = isNull;
        continue;
      }
      let size = sizes[ordinal]!;
      if (size < 0) {
        const lengthBytes = -size;
        size = lengthBytes === 1 ? data[at]! : data.readUIntLE(at, lengthBytes);
        at += lengthBytes;
      }
      starts[ordinal] = at;
      ends[ordinal] = at += size;
    }
    if (!(at <= body.end)) throw new RangeError();
    body.at = at;
  }

  /** Undefined if the image leaves the column out, or has it as NULL. */
  textOf(data: Buffer, ordinal: number, read: ReadLogged): string | undefined {
    const start = this.starts[ordinal]!;
    return start < 0 ? undefined : read(data, start, this.ends[ordinal]!);
  }
}

/** Walks the rows of one table's events. An insert has only `after`, and a delete only `before`. */
export class RowImages {
  readonly before: Image;
  readonly after: Image;
  private readonly jsonBitmapBytes: number;

  constructor(private readonly columns: LoggedColumn[]) {
    const sizes = Int32Array.from(columns, ({ size }) => size);
    [this.before, this.after] = [new Image(sizes), new Image(sizes)];
    this.jsonBitmapBytes = Math.ceil(columns.filter(({ code }) => code === typeCodes.json).length / 8);
  }

  /** `body` stands after the event's table id and flags. It throws if the event does not fit the table. */
  forEach(kind: RowsKind, body: Cursor, onRow: (data: Buffer) => void): void {
    const [hasBefore, hasAfter] = [kind.change !== 'insert', kind.change !== 'delete'];
    if (kind.hasExtra) body.at += body.data.readUInt16LE(body.at);
    if (body.packed() !== this.columns.length) throw new RangeError();
    if (hasBefore) this.before.readBitmap(body);
    if (hasAfter) this.after.readBitmap(body);
    const rows = kind.isCompressed ? body.inflated() : body;
    // An insert of nothing but defaults has a row of no bytes.
    do {
      const start = rows.at;
      if (hasBefore) this.before.read(rows);
      if (kind.isPartial && rows.packed() & 1) rows.at += this.jsonBitmapBytes;
      if (hasAfter) this.after.read(rows);
      if (rows.at === start && start < rows.end) throw new RangeError();
      onRow(rows.data);
    } while (rows.at < rows.end);
  }

  /** Whether the update at hand may have changed a column. A minimal after-image has only those that it set. */
  hasChanged(data: Buffer, ordinal: number): boolean {
    const [old, now] = [this.before.starts[ordinal]!, this.after.starts[ordinal]!];
    if (now === absent) return false;
    if (old < 0 || now < 0) return old !== now;
    const length = this.after.ends[ordinal]! - now;
    if (this.before.ends[ordinal]! - old !== length) return true;
    for (let byte = 0; byte < length; byte++) if (data[old + byte] !== data[now + byte]) return true;
    return false;
  }
}

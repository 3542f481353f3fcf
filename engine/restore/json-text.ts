import { Column } from '../columns/batch.ts';

// A snapshot holds JSON as the server's text, which loses two things.

/** How the server prints a date, a time or bytes. From text they come back as strings. */
const typedString = /"(?:base64:type\d+:|\d{4}-\d\d-\d\d"|(?:\d{4}-\d\d-\d\d |-?\d?)\d\d:\d\d:\d\d\.\d{6}")/;

/** The values that may have held something typed. Both sides print those alike, so no comparison can find them. */
export function countTyped(column: Column): number {
  if (!typedString.test(column.values.toString('latin1', 0, column.size))) return 0;
  let count = 0;
  for (let index = 0; index < column.count; index++) {
    if (typedString.test(column.bytesAt(index).toString('latin1'))) count++;
  }
  return count;
}

/** The server's parser turns a decimal into a double, and misses some doubles by a few of their last bits. */
const lastBits = 8n;
const bits = new DataView(new ArrayBuffer(8));

/** Sets the fractions of JSON values apart from the rest, which must come back exactly. */
export class Fractions {
  private count = 0n;
  /** Of their bits: the snapshot's, less the target's. */
  private drift = 0n;
  private readonly rest = new Column(0);

  get areClose(): boolean {
    return (this.drift < 0n ? -this.drift : this.drift) <= lastBits * this.count;
  }

  /** The column with a mark in place of each fraction. It is valid until the next call. */
  takeFrom(column: Column, rows: number, sign: bigint): Column {
    const { rest } = this;
    rest.clear();
    rest.reserveRows(rows);
    rest.present.set(column.present.subarray(0, rows));
    for (let index = 0; index < column.count; index++) {
      let isInString = false;
      const text = column.bytesAt(index).toString('latin1');
      const marked = text.replace(/\\.|"|-?\d[\d.e+-]*/g, (token) => {
        if (token === '"') isInString = !isInString;
        if (isInString || token === '"') return token;
        const number = Number(token);
        if (!/[.e]/.test(token) && number > -(2 ** 63) && number < 2 ** 64) return token;
        bits.setFloat64(0, number);
        this.drift += sign * bits.getBigUint64(0);
        if (sign > 0n) this.count++;
        return '#';
      });
      rest.appendBytes(Buffer.from(marked, 'latin1'));
    }
    return rest;
  }
}

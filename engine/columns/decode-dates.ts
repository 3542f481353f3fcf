import { pad } from './digits.ts';
import { listAt } from './kernels.ts';
import type { Decoder } from './packet-rows.ts';

/** The server's own text for a value that starts at `from`, after its length. */
function textOf(data: Buffer, from: number, fractionDigits: number | undefined): string {
  const fields = Buffer.alloc(11);
  data.copy(fields, 0, from, from + data[from - 1]!);
  const [month, day, ...clock] = [...fields.subarray(2, 7)].map((value) => pad(value));
  const date = `${pad(fields.readUInt16LE(), 4)}-${month}-${day}`;
  if (fractionDigits === undefined) return date;
  const fraction = fractionDigits > 0 ? `.${pad(fields.readUInt32LE(7), 6).slice(0, fractionDigits)}` : '';
  return `${date} ${clock.join(':')}${fraction}`;
}

/**
 * DATE as days, or DATETIME and TIMESTAMP as microseconds if `fractionDigits` is given. A zero or impossible date
 * becomes NULL, with the server's text for it as the original.
 */
export function decodeDates(fractionDigits?: number): Decoder {
  let zero: string | undefined;
  return (field, column, firstRow) => {
    const { kernels, bytes, at, rows, count, out, list } = field;
    const found = kernels.decodeDates(at.byteOffset, rows.byteOffset, count, out, column.width, list);
    column.appendFixed(bytes, out, count - found);
    const pairs = listAt(field, list, 2 * found);
    for (let pair = 0; pair < pairs.length; pair += 2) {
      const [row, from] = [firstRow + pairs[pair]!, pairs[pair + 1]!];
      const text = (): string => textOf(bytes, from, fractionDigits);
      column.present[row] = 0;
      column.originals.set(row, bytes[from - 1] === 0 ? (zero ??= text()) : text());
    }
  };
}

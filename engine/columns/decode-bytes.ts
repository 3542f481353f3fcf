import { isUtf8 } from 'node:buffer';
import type { Column } from './batch.ts';
import { overrun, type Decoder } from './packet-rows.ts';

/** Above this, a call into native code copies faster than a loop. */
const longValue = 160;

/** Any value that the server sends as a length and that many bytes. */
export const decodeBytes: Decoder = ({ data, view, at, rows, count }, column) => {
  const { offsets } = column;
  let { view: out, size: to, count: values } = column;
  let room = column.values.length - overrun;
  for (let index = 0; index < count; index++) {
    const row = rows[index]!;
    let from = at[row]! + 1;
    let length = data[from - 1]!;
    if (length > 0xfb) {
      const lengthBytes = length === 0xfc ? 2 : length === 0xfd ? 3 : 8;
      length = data.readUIntLE(from, Math.min(lengthBytes, 4));
      from += lengthBytes;
    }
    if (to + length > room) {
      column.size = to;
      column.reserveBytes(length);
      out = column.view;
      room = column.values.length - overrun;
    }
    if (length > longValue) data.copy(column.values, to, from, from + length);
    else {
      for (let done = 0; done < length; done += 8) {
        out.setInt32(to + done, view.getInt32(from + done, true), true);
        out.setInt32(to + done + 4, view.getInt32(from + done + 4, true), true);
      }
    }
    at[row] = from + length;
    offsets[++values] = to += length;
  }
  column.size = to;
  column.count = values;
};

/** Text. MySQL lets surrogates into its UTF-8, which Parquet's readers refuse: those become U+FFFD, with an original. */
export const decodeText: Decoder = (field, column, firstRow) => {
  const { size, count } = column;
  decodeBytes(field, column, firstRow);
  if (isUtf8(column.values.subarray(size, column.size))) return;

  const values = Array.from({ length: field.count }, (_, index) => Buffer.from(column.bytesAt(count + index)));
  Object.assign(column, { size, count } satisfies Partial<Column>);
  values.forEach((value, index) => {
    if (!isUtf8(value)) column.originals.set(firstRow + field.rows[index]!, `utf8mb4:${value.toString('hex')}`);
    column.appendBytes(Buffer.from(value.toString()));
  });
};

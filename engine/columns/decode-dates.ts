import type { Decoder } from './packet-rows.ts';

const two32 = 2 ** 32;
const monthLengths = [0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

function isRealDate(year: number, month: number, day: number): boolean {
  if (day < 1 || month > 12 || day > monthLengths[month]!) return false;
  return month !== 2 || day < 29 || (year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0));
}

/** Days since 1970 in the proleptic Gregorian calendar. Counting years from March puts the leap day last. */
function epochDay(year: number, month: number, day: number): number {
  const years = year + 400 - (month < 3 ? 1 : 0);
  const dayOfYear = (((153 * (month < 3 ? month + 9 : month - 3) + 2) / 5) | 0) + day - 1;
  return years * 365 + (years >> 2) - ((years / 100) | 0) + ((years / 400) | 0) + dayOfYear - 865_565;
}

const pad = (value: number, digits = 2): string => String(value).padStart(digits, '0');

/**
 * DATE as days, or DATETIME and TIMESTAMP as microseconds if `fractionDigits` is given. A zero or impossible date
 * becomes NULL, with the server's text for it as the original. The server leaves out trailing fields that are zero.
 */
export function decodeDates(fractionDigits?: number): Decoder {
  return ({ data, view, at, rows, count }, column, firstRow) => {
    const { view: out, width } = column;
    let real = 0;
    for (let index = 0; index < count; index++) {
      const row = rows[index]!;
      const from = at[row]! + 1;
      const length = data[from - 1]!;
      at[row] = from + length;
      const year = length >= 4 ? view.getUint16(from, true) : 0;
      const month = length >= 4 ? data[from + 2]! : 0;
      const day = length >= 4 ? data[from + 3]! : 0;
      const hour = length >= 7 ? data[from + 4]! : 0;
      const minute = length >= 7 ? data[from + 5]! : 0;
      const second = length >= 7 ? data[from + 6]! : 0;
      const microsecond = length >= 11 ? view.getUint32(from + 7, true) : 0;

      if (!isRealDate(year, month, day)) {
        let text = `${pad(year, 4)}-${pad(month)}-${pad(day)}`;
        if (fractionDigits !== undefined) text += ` ${pad(hour)}:${pad(minute)}:${pad(second)}`;
        if (fractionDigits) text += `.${pad(microsecond, 6).slice(0, fractionDigits)}`;
        column.present[firstRow + row] = 0;
        column.originals.set(firstRow + row, text);
        continue;
      }
      const to = column.size + real++ * width;
      const days = epochDay(year, month, day);
      if (width === 4) {
        out.setInt32(to, days, true);
        continue;
      }
      // In two halves, because microseconds outgrow a double's 53 bits in the year 2255.
      const seconds = days * 86_400 + hour * 3600 + minute * 60 + second;
      const high = Math.floor(seconds / two32);
      const low = (seconds - high * two32) * 1e6 + microsecond;
      out.setUint32(to, low, true);
      out.setInt32(to + 4, high * 1e6 + Math.floor(low / two32), true);
    }
    column.grow(real);
  };
}

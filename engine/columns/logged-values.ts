import { hexOf, pad } from './digits.ts';

// A value as a row image of the log holds it, turned into the text that a `Key` holds.

export type ReadLogged = (data: Buffer, start: number, end: number) => string;

/** The log drops the zeros that pad a BINARY. */
export const readPadded =
  (length: number): ReadLogged =>
  (data, start, end) =>
    hexOf(data, start, end).padEnd(2 * length, '0');

export function readInteger(unsigned: boolean): ReadLogged {
  return (data, start, end) => {
    if (end - start === 8) return String(unsigned ? data.readBigUInt64LE(start) : data.readBigInt64LE(start));
    return String(unsigned ? data.readUIntLE(start, end - start) : data.readIntLE(start, end - start));
  };
}

export const readYear: ReadLogged = (data, start) => pad(data[start] ? 1900 + data[start] : 0, 4);

export const readBits: ReadLogged = (data, start, end) => String(BigInt(`0x${data.toString('hex', start, end)}`));

/** Both zeros become 0, because they are one key. */
export const readFloat: ReadLogged = (data, start, end) =>
  String(end - start === 4 ? data.readFloatLE(start) : data.readDoubleLE(start));

/** A DECIMAL is groups of nine digits, counted from its point, each in as few big-endian bytes as it needs. */
function digitGroups(precision: number, scale: number): number[] {
  const nines = (digits: number): number[] => new Array<number>(Math.floor(digits / 9)).fill(9);
  const whole = precision - scale;
  return [whole % 9, ...nines(whole), ...nines(scale), scale % 9].filter((digits) => digits > 0);
}

const bytesOfGroup = (digits: number): number => Math.min(4, Math.ceil(digits / 2));

export const packedDecimalSize = (precision: number, scale: number): number =>
  digitGroups(precision, scale).reduce((sum, digits) => sum + bytesOfGroup(digits), 0);

export function readDecimal(precision: number, scale: number): ReadLogged {
  const groups = digitGroups(precision, scale);
  return (data, start) => {
    // The first bit is flipped, and then all the bits of a negative number.
    const flip = data[start]! & 0x80 ? 0 : 0xff;
    let [digits, at] = ['', start];
    for (const length of groups) {
      let group = 0;
      for (const end = at + bytesOfGroup(length); at < end; at++) {
        group = group * 256 + (data[at]! ^ flip ^ (at === start ? 0x80 : 0));
      }
      digits += pad(group, length);
    }
    const whole = digits.slice(0, precision - scale).replace(/^0+/, '') || '0';
    return (flip && /[1-9]/.test(digits) ? '-' : '') + whole + (scale > 0 ? `.${digits.slice(-scale)}` : '');
  };
}

const day = (year: number, month: number, date: number): string => `${pad(year, 4)}-${pad(month)}-${pad(date)}`;
const clock = (packed: number): string => `${pad(packed >> 12)}:${pad((packed >> 6) & 63)}:${pad(packed & 63)}`;

/** A fraction takes a byte for every two digits. */
const fraction = (value: number, digits: number): string =>
  digits > 0 ? `.${pad(value, digits + (digits % 2)).slice(0, digits)}` : '';
const fractionAt = (data: Buffer, start: number, digits: number): string =>
  digits > 0 ? fraction(data.readUIntBE(start, Math.ceil(digits / 2)), digits) : '';

export const readDate: ReadLogged = (data, start) => {
  const packed = data.readUIntLE(start, 3);
  return day(packed >> 9, (packed >> 5) & 15, packed & 31);
};

export function readDatetime(digits: number): ReadLogged {
  return (data, start) => {
    const packed = data.readUIntBE(start, 5) - 2 ** 39;
    const date = Math.floor(packed / 2 ** 17);
    const months = date >> 5;
    const text = `${day(Math.floor(months / 13), months % 13, date & 31)} ${clock(packed % 2 ** 17)}`;
    return text + fractionAt(data, start + 5, digits);
  };
}

/** Whole seconds, which a Date holds exactly. */
export function readTimestamp(digits: number): ReadLogged {
  return (data, start) => {
    const [seconds, rest] = [data.readUInt32BE(start), fractionAt(data, start + 4, digits)];
    if (seconds === 0 && Number(rest) === 0) return `0000-00-00 00:00:00${rest}`;
    return new Date(1000 * seconds).toISOString().slice(0, 19).replace('T', ' ') + rest;
  };
}

/** With its fraction, a TIME is one big-endian number, offset by half its range. */
export function readTime(digits: number): ReadLogged {
  return (data, start, end) => {
    const value = data.readUIntBE(start, end - start) - 2 ** (8 * (end - start) - 1);
    const unit = 256 ** (end - start - 3);
    return (
      (value < 0 ? '-' : '') + clock(Math.floor(Math.abs(value) / unit)) + fraction(Math.abs(value) % unit, digits)
    );
  };
}

/** MariaDB's UUID, INET6 and INET4, in a spelling that it can cast. */
export function readOpaque(type: string): ReadLogged {
  const read = readPadded(type === 'inet4' ? 4 : 16);
  return (data, start, end) => {
    const hex = read(data, start, end);
    if (type === 'inet4') return Buffer.from(hex, 'hex').join('.');
    return type === 'uuid' ? hex : hex.replace(/....(?=.)/g, '$&:');
  };
}

import { hexOf } from './digits.ts';
import { byText, type Equality } from './equality.ts';
import { formatFloat, type Formatter } from './format.ts';
import * as values from './logged-values.ts';
import { typeCodes } from './type-codes.ts';

/**
 * How a key column of one type is followed: out of the log as a key's text, and from there to its fingerprint, which
 * is the bytes by which a patch knows the value in a part. Those are the value's own if its width varies, and else its
 * text. A value with an original goes by that, after `originalMark` if it could be taken for a text of its own.
 */
export interface LoggedKey {
  /** The codes that a table map may give for the type. */
  codes: number[];
  read: values.ReadLogged;
  /** The hex of a key's fingerprint, or the SQL for that where only the server can tell. */
  fingerprint: ((value: string) => string) | { sql(value: string): string };
  /** The way back: a key's text from its fingerprint, with a character for each byte. Undefined where only the server can tell. */
  fromPrinted(printed: string): string | undefined;
  /** Instead of the type's own. */
  format?: Formatter;
  /** Unset if a foreign key of the type cannot be matched without the server. */
  equality?: Equality;
}

export const originalMark = 'FF';

const hexOfText = (text: string): string => hexOf(Buffer.from(text));
export const hexOfPrinted = (printed: string): string => hexOf(Buffer.from(printed, 'latin1'));

/** For a type whose fingerprint is its text. */
export const loggedAsText = (code: number, read: values.ReadLogged): LoggedKey => ({
  codes: [code],
  read,
  fingerprint: hexOfText,
  fromPrinted: (printed) => printed,
  equality: byText,
});

export function loggedFloat(code: number, width: number): LoggedKey {
  const format = formatFloat(width);
  const zero = new DataView(new ArrayBuffer(width));
  const isZero = (view: DataView, at: number): boolean =>
    (width === 4 ? view.getFloat32(at, true) : view.getFloat64(at, true)) === 0;
  return {
    ...loggedAsText(code, values.readFloat),
    equality: undefined,
    format: (view, at, out, to) => (isZero(view, at) ? format(zero, 0, out, to) : format(view, at, out, to)),
  };
}

export function loggedBits(bits: number): LoggedKey {
  const bytes = (value: string): string =>
    BigInt(value)
      .toString(16)
      .toUpperCase()
      .padStart(2 * Math.ceil(bits / 8), '0');
  const fromPrinted = (printed: string): string => String(BigInt(`0x${hexOfPrinted(printed)}`));
  return { codes: [typeCodes.bit], read: values.readBits, fingerprint: bytes, fromPrinted };
}

/** CHAR, VARCHAR and TEXT, or their binary twins. `padTo` is the length of a BINARY. */
export const loggedBytes = (equality: Equality | undefined, padTo = 0): LoggedKey => ({
  codes: [typeCodes.string, typeCodes.varchar, typeCodes.blob],
  read: padTo > 0 ? values.readPadded(padTo) : hexOf,
  fingerprint: (value) => value,
  fromPrinted: hexOfPrinted,
  equality,
});

/** Text that the server converts to UTF-8. */
export const loggedConverted = (
  charset: string,
  equality: Equality | undefined,
  selectOriginal = (_: string): string => 'NULL',
): LoggedKey => ({
  ...loggedBytes(equality),
  fromPrinted: (printed) =>
    /^(latin1|ascii)$/.test(charset) && !/[\x80-\xff]/.test(printed) ? hexOfPrinted(printed) : undefined,
  fingerprint: {
    sql: (value) =>
      `COALESCE(CONCAT('${originalMark}', HEX(CAST(${selectOriginal(value)} AS CHAR))), HEX(CONVERT(${value} USING utf8mb4)))`,
  },
});

/** Undefined unless each position has a label of its own that the server shows as it is. */
export function loggedEnum(labels: string[]): LoggedKey | undefined {
  if (new Set(labels).size < labels.length || labels.some((label) => label.includes('?'))) return undefined;
  const invalid = labels.includes('') ? originalMark + hexOfText('number:0') : '';
  const fingerprints = [invalid, ...labels.map(hexOfText)];
  return {
    codes: [typeCodes.enum],
    read: values.readInteger(true),
    fingerprint: (value) => fingerprints[Number(value)] ?? '',
    fromPrinted(printed) {
      const position = fingerprints.indexOf(hexOfPrinted(printed));
      return position < 0 ? undefined : String(position);
    },
  };
}

const undashed = (uuid: string): string => uuid.replaceAll('-', '').toUpperCase();

export const loggedOpaque = (type: string): LoggedKey => ({
  codes: [typeCodes.string],
  read: values.readOpaque(type),
  fingerprint: { sql: (value) => `HEX(CAST(${value} AS CHAR))` },
  fromPrinted: (printed) => (type === 'uuid' ? undashed(printed) : undefined),
  equality: type === 'uuid' ? { isHex: false, fold: undashed } : undefined,
});

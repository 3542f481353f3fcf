import { hexOf } from './digits.ts';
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
  /** Instead of the type's own. */
  format?: Formatter;
}

export const originalMark = 'FF';

const hexOfText = (text: string): string => hexOf(Buffer.from(text));

/** For a type whose fingerprint is its text. */
export const loggedAsText = (code: number, read: values.ReadLogged): LoggedKey => ({
  codes: [code],
  read,
  fingerprint: hexOfText,
});

export function loggedFloat(code: number, width: number): LoggedKey {
  const format = formatFloat(width);
  const zero = new DataView(new ArrayBuffer(width));
  const isZero = (view: DataView, at: number): boolean =>
    (width === 4 ? view.getFloat32(at, true) : view.getFloat64(at, true)) === 0;
  return {
    ...loggedAsText(code, values.readFloat),
    format: (view, at, out, to) => (isZero(view, at) ? format(zero, 0, out, to) : format(view, at, out, to)),
  };
}

export function loggedBits(bits: number): LoggedKey {
  const bytes = (value: string): string =>
    BigInt(value)
      .toString(16)
      .toUpperCase()
      .padStart(2 * Math.ceil(bits / 8), '0');
  return { codes: [typeCodes.bit], read: values.readBits, fingerprint: bytes };
}

/** CHAR, VARCHAR and TEXT, or their binary twins. `padTo` is the length of a BINARY. */
export const loggedBytes = (padTo = 0): LoggedKey => ({
  codes: [typeCodes.string, typeCodes.varchar, typeCodes.blob],
  read: padTo > 0 ? values.readPadded(padTo) : hexOf,
  fingerprint: (value) => value,
});

/** Text that the server converts to UTF-8. */
export const loggedConverted = (selectOriginal = (_: string): string => 'NULL'): LoggedKey => ({
  ...loggedBytes(),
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
  };
}

export const loggedOpaque = (type: string): LoggedKey => ({
  codes: [typeCodes.string],
  read: values.readOpaque(type),
  fingerprint: { sql: (value) => `HEX(CAST(${value} AS CHAR))` },
});

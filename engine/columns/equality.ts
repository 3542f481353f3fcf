/**
 * How the values of a foreign key's column are matched without the server. A value is taken as a part prints it, with a
 * character for each byte.
 */
export interface Equality {
  /** Whether a key's text is the hex of the printed value, and not the value itself. */
  isHex: boolean;
  /**
   * The same for any two values that the server finds equal, and perhaps for others: a match only says which rows to read
   * again. Undefined for a value of which that is not known.
   */
  fold(printed: string): string | undefined;
}

/** For a type in which each value has one text. */
export const byText: Equality = { isHex: false, fold: (printed) => printed };

const byBytes: Equality = { isHex: true, fold: (printed) => printed };
const byUnpadded: Equality = { isHex: true, fold: (printed) => printed.trimEnd() };
const byAscii: Equality = {
  isHex: true,
  fold: (printed) => (/^[ -~]*$/.test(printed) ? printed.trimEnd().toLowerCase() : undefined),
};

/** In these, texts of printable ASCII are equal only if they differ in nothing but case and trailing spaces. */
const plainCollations =
  /^(utf8(mb[34])?_(general_ci|unicode(_520)?_ci|(0900|uca1400)_a[is]_c[is])|(latin1|ascii)_(bin|general_ci)|latin1_swedish_ci)$/;

/** For CHAR, VARCHAR and their binary twins. Undefined if only the server can tell. */
export function stringEquality(collation: string | undefined): Equality | undefined {
  if (collation === undefined) return byBytes;
  if (/^utf8(mb[34])?_(0900_|nopad_)?bin$/.test(collation)) return byUnpadded;
  return plainCollations.test(collation) ? byAscii : undefined;
}

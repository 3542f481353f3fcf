import type { Key } from '../../contract/manifest.ts';
import type { KeyColumn } from '../mysql/key-column.ts';
import type { Alphabet } from './alphabet.ts';
import { charactersBetween, halvers, halveText, sharedLength } from './halve.ts';

/** A real key, with its text columns also as Unicode, which is only for guessing. */
export interface Point {
  key: Key;
  texts: string[];
}

/** Where to look for a key in the middle of a cell. */
export type Guess =
  /** Among the rows that have these leading values, the first past `value` in the next column. */
  | { leading: Key; value: string; isText: boolean }
  /** The cell's last key itself, which cannot miss. */
  | { exactly: Key };

/** After this many misses in a row, a cell is split at its last key. */
const maxMisses = 6;

interface Difference {
  column: number;
  /** The two keys, the one with the lesser value in that column first. */
  low: Point;
  high: Point;
}

/** Guesses a key halfway between two, column by column once the leading columns are equal. */
export class Guesser {
  constructor(
    private readonly columns: KeyColumn[],
    /** One for each column; only those of text columns learn anything. */
    readonly alphabets: Alphabet[],
  ) {}

  guess(first: Point, last: Point, misses: number): Guess {
    const difference = this.differ(first, last);
    if (!difference || misses >= maxMisses) return { exactly: last.key };
    const { column, low, high } = difference;
    const { kind } = this.columns[column]!.rule;
    const leading = first.key.slice(0, column);
    if (kind === 'text') {
      const value = halveText(this.alphabets[column]!, [...low.texts[column]!], [...high.texts[column]!], misses);
      return { leading, value, isText: true };
    }
    const greatest = high.key[column]!;
    return { leading, value: misses > 0 ? greatest : halvers[kind](low.key[column]!, greatest), isText: false };
  }

  /** The characters of a column whose weights would help with the guess between these keys. */
  helpful(column: number, first: Point, last: Point): string[] {
    const [one, other] = [[...first.texts[column]!], [...last.texts[column]!]];
    const at = sharedLength(this.alphabets[column]!, one, other);
    return [...one, ...other, ...charactersBetween(one[at], other[at])];
  }

  private differ(first: Point, last: Point): Difference | undefined {
    let byBytes: Difference | undefined;
    for (const [column, { rule, descending }] of this.columns.entries()) {
      if (first.key[column] === last.key[column]) continue;
      const difference = descending ? { column, low: last, high: first } : { column, low: first, high: last };
      if (rule.kind !== 'text') return difference;
      // 'Acme' and 'acme' may be one tenant, and then the next column tells the keys apart.
      const [one, other] = [first, last].map(({ texts }) => [...texts[column]!.trimEnd()]) as [string[], string[]];
      if (sharedLength(this.alphabets[column]!, one, other) < Math.max(one.length, other.length)) return difference;
      byBytes ??= difference;
    }
    return byBytes;
  }
}

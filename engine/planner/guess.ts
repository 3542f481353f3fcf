import type { Key } from '../../contract/manifest.ts';
import { zip } from '../../contract/zip.ts';
import type { KeyColumn } from '../mysql/key-column.ts';
import { Alphabet } from './alphabet.ts';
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

/** One key's value in one column. */
interface Value {
  value: string;
  text: string;
}

interface GuessedColumn extends KeyColumn {
  index: number;
  /** Only that of a text column learns anything. */
  alphabet: Alphabet;
}

/** One column of a cell's first key and of its last. */
export interface Span {
  column: GuessedColumn;
  first: Value;
  last: Value;
}

const valuesOf = ({ key, texts }: Point): Value[] => zip(key, texts).map(([value, text]) => ({ value, text }));

/** The characters whose weights would help with a guess within this span. */
export function helpfulCharacters({ column, first, last }: Span): string[] {
  const [one, other] = [[...first.text], [...last.text]];
  const at = sharedLength(column.alphabet, one, other);
  return [...one, ...other, ...charactersBetween(one[at], other[at])];
}

/** The first column that tells two keys apart. */
function firstDiffering(spans: Span[]): Span | undefined {
  const differing = spans.filter(({ first, last }) => first.value !== last.value);
  // 'Acme' and 'acme' may be one tenant, and then the next column tells the keys apart.
  const weighsDifferently = ({ column, first, last }: Span): boolean => {
    const [one, other] = [[...first.text.trimEnd()], [...last.text.trimEnd()]];
    return sharedLength(column.alphabet, one, other) < Math.max(one.length, other.length);
  };
  return differing.find((span) => span.column.rule.kind !== 'text' || weighsDifferently(span)) ?? differing[0];
}

/** Guesses a key halfway between two, column by column once the leading columns are equal. */
export class Guesser {
  readonly columns: GuessedColumn[];

  constructor(columns: KeyColumn[]) {
    this.columns = columns.map((column, index) => ({ ...column, index, alphabet: new Alphabet() }));
  }

  spans(first: Point, last: Point): Span[] {
    const ends = zip(valuesOf(first), valuesOf(last));
    return zip(this.columns, ends).map(([column, [first, last]]) => ({ column, first, last }));
  }

  guess(first: Point, last: Point, misses: number): Guess {
    const span = firstDiffering(this.spans(first, last));
    if (!span || misses >= maxMisses) return { exactly: last.key };
    const { index, rule, descending, alphabet } = span.column;
    const [low, high] = descending ? [span.last, span.first] : [span.first, span.last];
    const leading = first.key.slice(0, index);
    if (rule.kind === 'text') {
      return { leading, value: halveText(alphabet, [...low.text], [...high.text], misses), isText: true };
    }
    return { leading, value: misses > 0 ? high.value : halvers[rule.kind](low.value, high.value), isText: false };
  }
}

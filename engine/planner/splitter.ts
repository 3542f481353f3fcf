import { zip } from '../../contract/zip.ts';
import type { KeyColumn } from '../mysql/key-column.ts';
import type { Bounds } from '../mysql/table-key.ts';
import type { Cell } from './cells.ts';
import { Guesser, helpfulCharacters, type Point, type Span } from './guess.ts';
import type { Estimate, Prober } from './prober.ts';

const boundsOf = ({ first, end }: Pick<Cell, 'first' | 'end'>): Bounds => ({ from: first.key, to: end?.key });
const isSame = (one: Point, other: Point): boolean => one.key.every((value, index) => value === other.key[index]);

/** An estimate that can be added up, whatever the server said. */
const sane = (rows: number): number => (rows >= 1 ? Math.min(rows, 1e13) : 1);

export function makeCell(first: Point, end: Point | undefined, { rows, saturated, exact }: Estimate): Cell {
  return { first, end, rows: sane(rows), saturated, exact, misses: 0, final: false };
}

/** Splits cells in two: it guesses a key in the middle, and has the server snap the guess to a real one. */
export class Splitter {
  private readonly guesser: Guesser;

  constructor(
    private readonly prober: Prober,
    private readonly columns: KeyColumn[],
  ) {
    this.guesser = new Guesser(columns);
  }

  /** The most that splitting one cell can cost. */
  get probesPerSplit(): number {
    return 2 + 2 * this.prober.probesPerEstimate;
  }

  /** The halves of each cell that could be split. The others note their miss, or that they are final. */
  async split(cells: Cell[]): Promise<Map<Cell, [Cell, Cell]>> {
    const blind = cells.filter((cell) => !cell.last);
    const lasts = await this.prober.lastKeys(blind.map((cell) => ({ bounds: boundsOf(cell), guess: cell.endGuess })));
    for (const [cell, last] of zip(blind, lasts)) cell.last = last;
    for (const cell of cells) {
      if (cell.last && !isSame(cell.first, cell.last)) continue;
      cell.final = true;
      if (cell.saturated && cell.last && !this.columns.at(-1)?.prefix)
        Object.assign(cell, { rows: 1, saturated: false });
    }

    const open = cells.flatMap((cell) => (cell.last && !cell.final ? [{ cell, last: cell.last }] : []));
    await this.learn(open.flatMap(({ cell, last }) => this.guesser.spans(cell.first, last)));
    const tries = open.map(({ cell, last }) => ({ cell, guess: this.guesser.guess(cell.first, last, cell.misses) }));
    const found = await this.prober.seek(tries.map(({ cell, guess }) => ({ bounds: boundsOf(cell), guess })));
    const hits = zip(tries, found).flatMap(([{ cell, guess }, middle]) => {
      if (middle && !isSame(middle, cell.first)) return [{ cell, middle, guess }];
      cell.misses++;
      cell.final = 'exactly' in guess;
      return [];
    });

    const estimates = await this.prober.estimate(
      hits.flatMap(({ cell, middle }) => [
        boundsOf({ first: cell.first, end: middle }),
        boundsOf({ first: middle, end: cell.end }),
      ]),
    );
    const ofSide = (side: number): Estimate[] => estimates.filter((_, index) => index % 2 === side);
    return new Map(
      zip(hits, zip(ofSide(0), ofSide(1))).map(([{ cell, middle, guess }, [ofLeft, ofRight]]) => {
        const left: Cell = { ...makeCell(cell.first, middle, ofLeft), endGuess: guess };
        const right: Cell = {
          ...makeCell(middle, cell.end, ofRight),
          endGuess: cell.endGuess,
          last: cell.last,
        };
        // What the server would not say of a half is what the other half leaves of the whole.
        const rest = (other: Cell): number => (other.saturated ? cell.rows / 2 : cell.rows - other.rows);
        if (left.saturated) left.rows = Math.max(left.rows, rest(right));
        if (right.saturated) right.rows = Math.max(right.rows, rest(left));
        const byPages = right.exact ? 1 - right.rows / cell.rows : left.rows / cell.rows;
        const fraction = byPages > 0 && byPages < 1 ? byPages : left.rows / (left.rows + right.rows);
        left.origin = { parent: cell, fraction };
        right.origin = { parent: cell, fraction: 1 - fraction };
        return [cell, [left, right]];
      }),
    );
  }

  private async learn(spans: Span[]): Promise<void> {
    for (const { index, rule, alphabet } of this.guesser.columns) {
      if (rule.kind !== 'text') continue;
      const own = spans.filter(({ column }) => column.index === index);
      const unknown = [...new Set(own.flatMap(helpfulCharacters))].filter((character) => !alphabet.knows(character));
      const weights = await this.prober.weigh(index, unknown);
      for (const [character, weight] of zip(unknown, weights)) alphabet.learn(character, weight);
      for (const { first, last } of own) alphabet.see(first.text + last.text);
    }
  }
}

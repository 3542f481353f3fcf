import type { KeyColumn } from '../mysql/key-column.ts';
import type { Bounds } from '../mysql/table-key.ts';
import { Alphabet } from './alphabet.ts';
import type { Cell } from './cells.ts';
import { Guesser, type Point } from './guess.ts';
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
    this.guesser = new Guesser(
      columns,
      columns.map(() => new Alphabet()),
    );
  }

  /** The most that splitting one cell can cost. */
  get probesPerSplit(): number {
    return 2 + 2 * this.prober.probesPerEstimate;
  }

  /** The halves of each cell that could be split. The others note their miss, or that they are final. */
  async split(cells: Cell[]): Promise<Map<Cell, [Cell, Cell]>> {
    const blind = cells.filter((cell) => !cell.last);
    const lasts = await this.prober.lastKeys(blind.map((cell) => ({ bounds: boundsOf(cell), guess: cell.endGuess })));
    lasts.forEach((last, index) => (blind[index]!.last = last));
    for (const cell of cells) {
      if (cell.last && !isSame(cell.first, cell.last)) continue;
      cell.final = true;
      if (cell.saturated && cell.last && !this.columns.at(-1)!.prefix)
        Object.assign(cell, { rows: 1, saturated: false });
    }

    const open = cells.filter((cell) => !cell.final);
    await this.learn(open);
    const guesses = open.map((cell) => ({
      bounds: boundsOf(cell),
      guess: this.guesser.guess(cell.first, cell.last!, cell.misses),
    }));
    const found = await this.prober.seek(guesses);
    const hits = open.flatMap((cell, index) => {
      const middle = found[index];
      if (middle && !isSame(middle, cell.first)) return [{ cell, middle, guess: guesses[index]!.guess }];
      cell.misses++;
      cell.final = 'exactly' in guesses[index]!.guess;
      return [];
    });

    const estimates = await this.prober.estimate(
      hits.flatMap(({ cell, middle }) => [
        boundsOf({ first: cell.first, end: middle }),
        boundsOf({ first: middle, end: cell.end }),
      ]),
    );
    return new Map(
      hits.map(({ cell, middle, guess }, index) => {
        const left: Cell = { ...makeCell(cell.first, middle, estimates[2 * index]!), endGuess: guess };
        const right: Cell = {
          ...makeCell(middle, cell.end, estimates[2 * index + 1]!),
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

  private async learn(cells: Cell[]): Promise<void> {
    for (const [column, { rule }] of this.columns.entries()) {
      if (rule.kind !== 'text') continue;
      const alphabet = this.guesser.alphabets[column]!;
      const helpful = new Set(cells.flatMap(({ first, last }) => this.guesser.helpful(column, first, last!)));
      const unknown = [...helpful].filter((character) => !alphabet.knows(character));
      (await this.prober.weigh(column, unknown)).forEach((weight, index) => alphabet.learn(unknown[index]!, weight));
      for (const { first, last } of cells) alphabet.see(first.texts[column]! + last!.texts[column]!);
    }
  }
}

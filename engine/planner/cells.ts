import { rowsIn } from '../../contract/sums.ts';
import { zip } from '../../contract/zip.ts';
import type { Guess, Point } from './guess.ts';

/** A stretch of the key, from a real key up to the next cell's. */
export interface Cell {
  first: Point;
  /** Where the next cell starts; unset for the last cell. */
  end?: Point;
  /** The guess that found `end`. */
  endGuess?: Guess;
  /** Its last key, looked up only once the cell is to be split. */
  last?: Point;
  rows: number;
  /** The server said only "many", so `rows` is inferred from the cell's parent. */
  saturated: boolean;
  /** The server counted its rows. */
  exact: boolean;
  /** The cell that it is half of, and its part of that one's pages. */
  origin?: { parent: Cell; fraction: number };
  /** Guesses in a row that failed to split it. */
  misses: number;
  /** It has one key, or the server will not split it. */
  final: boolean;
}

export type Stretch = Pick<Cell, 'first' | 'rows'>;

/** Cells are split down to this part of a range, so that the errors of their estimates average out. */
const cellsPerRange = 7;
/** A cut this near to a cell's edge, as a part of a range, is good enough. */
const tolerance = 0.01;

/** How many ranges' worth of neighbouring cells pool their samples. */
const pooledRanges = 4;

/**
 * The cells' rows, with less noise. An estimate is a cell's pages times the rows in its first few, so uneven pages put it
 * out by a quarter or more. But a cell and its first half share those few pages, so their ratio compares pages exactly.
 * Each estimate is averaged with what its pages would hold if they were as full as its neighbours'. On URL keys that
 * brought the largest of 20 ranges from 1.30 times its share to 1.14.
 */
export function weigh(cells: Cell[], ranges: number): number[] {
  const most = (pooledRanges * rowsIn(cells)) / ranges;
  const pools = new Map<Cell, { rows: number; pages: number }>();
  const members = cells.map((cell) => {
    if (cell.exact) return undefined;
    let [top, pages] = [cell, 1];
    for (; top.origin && !top.origin.parent.saturated && top.origin.parent.rows <= most; top = top.origin.parent) {
      pages *= top.origin.fraction;
    }
    const pool = pools.get(top) ?? { rows: 0, pages: 0 };
    pools.set(top, pool);
    pool.rows += cell.rows;
    pool.pages += pages;
    return { pool, pages };
  });
  return cells.map(({ rows }, index) => {
    const member = members[index];
    return member?.pages ? (rows + (member.pages * member.pool.rows) / member.pool.pages) / 2 : rows;
  });
}

/** The cells to split next, the most useful first: the heaviest until all are small, then those that straddle a cut. */
export function cellsToSplit(cells: Cell[], ranges: number): Cell[] {
  const share = rowsIn(cells) / ranges;
  const open = cells.filter((cell) => !cell.final);
  const heaviest = open.reduce((max, cell) => Math.max(max, cell.rows), 0);
  if (heaviest > share / cellsPerRange) {
    const least = Math.max(heaviest / 2, share / cellsPerRange);
    return open.filter((cell) => cell.rows > least).sort((one, other) => other.rows - one.rows);
  }

  let start = 0;
  const straddling = zip(cells, weigh(cells, ranges)).map(([cell, rows]) => {
    const cut = Math.ceil(start / share) * share;
    const error = Math.min(cut - start, (start += rows) - cut);
    return { cell, error };
  });
  return straddling
    .filter(({ cell, error }) => !cell.final && error > Math.max(tolerance * share, 0.5))
    .sort((one, other) => other.error - one.error)
    .map(({ cell }) => cell);
}

/** Walks the cells in order and cuts at the edges nearest to equal shares of the sum of their estimates. */
export function cut(cells: Stretch[], ranges: number): Stretch[] {
  const result: Stretch[] = [];
  const total = rowsIn(cells);
  let before = 0;
  let current = -1;
  for (const { first, rows } of cells) {
    // A cell belongs to the share that holds its middle.
    const share = Math.floor(((before + rows / 2) / total) * ranges);
    const last = result.at(-1);
    if (!last || share > current) result.push({ first, rows });
    else last.rows += rows;
    current = share;
    before += rows;
  }
  return result;
}

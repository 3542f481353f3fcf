import type { Point } from './guess.ts';

/** A stretch of the key, from a real key up to the next cell's. */
export interface Cell {
  first: Point;
  /** Where the next cell starts; unset for the last cell. */
  end?: Point;
  /** Its last key, looked up only once the cell is to be split. */
  last?: Point;
  rows: number;
  /** The server said only "many", so `rows` is inferred from the cell's parent. */
  saturated: boolean;
  /** Guesses in a row that failed to split it. */
  misses: number;
  /** It has one key, or the server will not split it. */
  final: boolean;
}

export const totalRows = (cells: { rows: number }[]): number => cells.reduce((sum, cell) => sum + cell.rows, 0);

/** Cells are split down to this part of a range, so that the errors of their estimates average out. */
const cellsPerRange = 5;
/** A cut this near to a cell's edge, as a part of a range, is good enough. */
const tolerance = 0.004;

/** The cells to split next, the most useful first: the heaviest until all are small, then those that straddle a cut. */
export function cellsToSplit(cells: Cell[], ranges: number): Cell[] {
  const share = totalRows(cells) / ranges;
  const open = cells.filter((cell) => !cell.final);
  const heaviest = open.reduce((max, cell) => Math.max(max, cell.rows), 0);
  if (heaviest > share / cellsPerRange) {
    const least = Math.max(heaviest / 2, share / cellsPerRange);
    return open.filter((cell) => cell.rows > least).sort((one, other) => other.rows - one.rows);
  }

  let start = 0;
  const straddling = cells.map((cell) => {
    const cut = Math.ceil(start / share) * share;
    const error = Math.min(cut - start, (start += cell.rows) - cut);
    return { cell, error };
  });
  return straddling
    .filter(({ cell, error }) => !cell.final && error > Math.max(tolerance * share, 0.5))
    .sort((one, other) => other.error - one.error)
    .map(({ cell }) => cell);
}

/** Walks the cells in order and cuts at the edges nearest to equal shares of the sum of their estimates. */
export function cut(cells: Cell[], ranges: number): { first: Point; rows: number }[] {
  const result: { first: Point; rows: number }[] = [];
  const total = totalRows(cells);
  let before = 0;
  let current = -1;
  for (const { first, rows } of cells) {
    // A cell belongs to the share that holds its middle.
    const share = Math.floor(((before + rows / 2) / total) * ranges);
    if (share > current) result.push({ first, rows });
    else result.at(-1)!.rows += rows;
    current = share;
    before += rows;
  }
  return result;
}

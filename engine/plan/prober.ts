import type { Key } from '../../contract/manifest.ts';
import type { Bounds } from '../mysql/table-key.ts';
import type { Guess, Point } from './guess.ts';

export interface Sample {
  /** The table's exact row count, if it is so small that the sample holds it all. */
  allRows?: number;
  /** About what a row takes on disk. */
  rowBytes: number;
}

export interface Estimate {
  rows: number;
  /** The server capped its answer, so `rows` is only a lower limit. */
  saturated: boolean;
}

/** The planner's one seam to the database. A call takes many questions, so that they can share a round trip. */
export interface Prober {
  /** Probes made so far. */
  readonly probes: number;
  /** The most that one estimate can cost. */
  readonly probesPerEstimate: number;
  /** Two probes, before all others. */
  sample(): Promise<Sample>;
  firstKey(): Promise<Point | undefined>;
  /** The last key of each range. */
  lastKeys(ranges: Bounds[]): Promise<(Point | undefined)[]>;
  /** The first key of each range that is past its guess. */
  seek(guesses: { bounds: Bounds; guess: Guess }[]): Promise<(Point | undefined)[]>;
  estimate(ranges: Bounds[]): Promise<Estimate[]>;
  /** The weights of characters under a key column's collation. It reads no table, so it is no probe. */
  weigh(column: number, characters: string[]): Promise<string[]>;
  /** The index of the first key that the server does not put after the one before it. No probe either. */
  firstOutOfOrder(keys: Key[]): Promise<number | undefined>;
}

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
  /** It is so small that the server counted it. */
  exact: boolean;
}

/** A stretch of the key, and a guess within it or at its end. */
export interface Seek {
  bounds: Bounds;
  guess?: Guess;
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
  /** The last key of each stretch: the one before the guess that ended it, or the table's last. */
  lastKeys(seeks: Seek[]): Promise<(Point | undefined)[]>;
  /** The first key of each stretch that is past its guess. */
  seek(seeks: Required<Seek>[]): Promise<(Point | undefined)[]>;
  estimate(ranges: Bounds[]): Promise<Estimate[]>;
  /** The weights of characters under a key column's collation. It reads no table, so it is no probe. */
  weigh(column: number, characters: string[]): Promise<string[]>;
  /** The index of the first key that the server does not put after the one before it. No probe either. */
  firstOutOfOrder(keys: Key[]): Promise<number | undefined>;
}

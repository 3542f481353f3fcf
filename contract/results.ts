import type { Checks, Consistency, LeftOut } from './manifest.ts';

export interface SnapshotResult {
  id: string;
  /** `<destination>/<id>` */
  url: string;
  consistency: Consistency;
  tables: number;
  ranges: number;
  rows: number;
  bytes: number;
  /** Rows that this workflow fetched, not counting probes or COUNT(*). */
  sourceRowsRead: number;
  checks: Checks;
  /** What the databases hold besides tables: at most 100 names of each kind. The manifest has them all. */
  leftOut: LeftOut;
}

export interface RestoreResult {
  /** The restore's own id, for a resume. */
  id: string;
  /** The snapshot's URL. */
  snapshot: string;
  dryRun: boolean;
  tables: number;
  rows: number;
  /** The 100 largest tables. */
  restored: { from: string; to: string; rows: number; replaces: boolean }[];
  /** Where the target differs from the source. */
  notes: string[];
}

/** A snapshot probes, copies and publishes where a restore prepares, loads and swaps. */
export type Phase =
  'inspect' | 'probe' | 'prepare' | 'copy' | 'load' | 'verify' | 'publish' | 'swap' | 'done' | 'failed' | 'cancelled';

/** The answer to the `progress` query. */
export interface Progress {
  id: string;
  phase: Phase;
  paused: boolean;
  ranges: { total: number; done: number; running: number; failed: number };
  rows: number;
  estimatedRows: number;
  rowsPerSecond: number;
  secondsLeft: number | null;
  /** The largest tables; the last entry may stand for all the others. */
  tables: { name: string; rows: number; estimatedRows: number; ranges: { total: number; done: number } }[];
  /** The first few ranges that failed for good. */
  failures: { range: string; cause: string }[];
  /** Why running ranges are standing still, if any is. */
  waiting: string | null;
  /** With only failures left: until when `retryFailed` is awaited. */
  retryDeadline: string | null;
}

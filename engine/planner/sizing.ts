import { usageError } from '../../contract/errors.ts';
import { limits } from '../../contract/limits.ts';
import { defaults, sizeOf, type PlanSettings } from '../../contract/settings.ts';

export interface Sizing extends PlanSettings {
  /** The bytes of all the run's tables, by their statistics. */
  totalBytes: number;
}

/** Past this many, ranges grow instead. That leaves room for one more for each table that a run may hold. */
const manyRanges = 10_000;

/** How many ranges a table of this size should have. */
export function wantedRanges(sizing: Sizing, rows: number, bytes: number): number {
  const total = Math.max(sizing.totalBytes, bytes);
  // Smaller when the run would otherwise have too few ranges to keep its workers busy, larger when too many.
  const usual = Math.max(Math.min(sizeOf(defaults.rangeSize), total / sizing.parallel), total / manyRanges);
  // The slack keeps rounding from adding a range.
  const wanted = sizing.ranges ?? Math.ceil(bytes / (sizing.rangeBytes ?? usual) - 0.01);
  return Math.max(1, Math.min(wanted, Math.floor(rows / sizing.minRangeRows), limits.ranges + 1) || 1);
}

/** Finding the size of a table costs probes too, so even one range gets the budget of two. */
export const probeBudget = (sizing: Sizing, ranges: number): number =>
  sizing.probeBudget ?? defaults.probesPerRange * Math.max(sizing.ranges ?? ranges, 2);

export function assertRangeCount(ranges: number): void {
  if (ranges > limits.ranges) throw usageError({ code: 'tooManyRanges', ranges });
}

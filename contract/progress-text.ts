import type { Progress } from './results.ts';
import { countOf, formatAge, formatCount } from './units.ts';

type Measured = Pick<Progress, 'rows' | 'estimatedRows'> & { ranges: { total: number; done: number } };

/** By rows, which are only estimated, so it stays below 1 until the last range is done. */
export function fractionDone({ rows, estimatedRows, ranges }: Measured): number {
  if (ranges.total > 0 && ranges.done === ranges.total) return 1;
  return Math.min(0.99, estimatedRows > 0 ? rows / estimatedRows : 0);
}

/** A run's progress in one line, the same in the UI and on a terminal. */
export function progressLine(progress: Progress): string {
  const { phase, paused, ranges, rows, rowsPerSecond, secondsLeft, waiting } = progress;
  const facts = [];
  if (ranges.total > 0) facts.push(`${ranges.done}/${ranges.total} ranges`, countOf(rows, 'row'));
  if (ranges.failed > 0) facts.push(`${ranges.failed} failed`);
  if ((phase === 'copy' || phase === 'load') && (rowsPerSecond > 0 || waiting))
    facts.push(`${formatCount(rowsPerSecond)} rows/s`);
  if (secondsLeft !== null) facts.push(`${formatAge(Math.max(1, secondsLeft) * 1000)} left`);
  if (waiting) facts.push(`waiting: ${waiting}`);
  return [phase + (paused ? ' (paused)' : ''), ...facts].join(' · ');
}

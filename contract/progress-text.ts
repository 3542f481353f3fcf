import type { TableProgress } from './jobs.ts';
import { someOf } from './names.ts';
import type { Phase, Progress } from './results.ts';
import { countOf, formatAge, formatCount } from './units.ts';

type Measured = Pick<Progress, 'rows' | 'estimatedRows'> & { ranges: { total: number; done: number } };

/** The share of the rows that is done. Their total is only an estimate, so it stays below 1 until the last range ends. */
export function fractionDone({ rows, estimatedRows, ranges }: Measured): number {
  if (ranges.total > 0 && ranges.done === ranges.total) return 1;
  return Math.min(0.99, estimatedRows > 0 ? rows / estimatedRows : 0);
}

/** What users see in place of the phases whose names only the code explains. */
const phaseLabels: Partial<Record<Phase, string>> = {
  follow: 'read binary log',
  probe: 'split tables',
  seal: 'read changes',
  patch: 'apply changes',
};

export type WorkUnits = 'ranges' | 'parts' | 'batches';

/** What `Progress.ranges` counts in a workflow of this type: a restore loads parts, and a view is computed in batches. */
export function unitsOf(workflowType: string): WorkUnits {
  if (workflowType === 'restore') return 'parts';
  return workflowType === 'materialize' ? 'batches' : 'ranges';
}

export const countUnits = (count: number, units: WorkUnits): string =>
  `${formatCount(count)} ${count === 1 ? units.replace(/(?<=ch)es$|s$/, '') : units}`;

/**
 * Formats a run's progress as one line, for Temporal's UI and for a terminal. If `tableProgress` is given, the line shows
 * the count of finished tables in place of the counts of ranges and rows.
 */
export function progressLine(
  progress: Progress,
  units: WorkUnits = progress.phase === 'views' ? 'batches' : 'ranges',
  tableProgress?: TableProgress,
): string {
  const { phase, paused, ranges, rows, rowsPerSecond, secondsLeft, waiting } = progress;
  const facts = [];
  if (progress.mirror?.lagSeconds !== undefined && !paused)
    facts.push(`${formatAge(1000 * progress.mirror.lagSeconds)} behind`);
  if (progress.mirror?.heldBack.length) facts.push(`held back: ${someOf(progress.mirror.heldBack, 3)}`);
  if (tableProgress) facts.push(`${formatCount(tableProgress.tablesDone)}/${countOf(tableProgress.tables, 'table')}`);
  else if (ranges.total > 0) facts.push(`${ranges.done}/${ranges.total} ${units}`, countOf(rows, 'row'));
  if (ranges.failed > 0) facts.push(`${ranges.failed} failed`);
  if ((phase === 'copy' || phase === 'load') && (rowsPerSecond > 0 || waiting)) {
    facts.push(`${formatCount(rowsPerSecond)} rows/s`);
  }
  if (secondsLeft !== null) facts.push(`${formatAge(Math.max(1, secondsLeft) * 1000)} left`);
  if (waiting) facts.push(`waiting: ${waiting}`);
  return [(phaseLabels[phase] ?? phase) + (paused ? ' (paused)' : ''), ...facts].join(' · ');
}

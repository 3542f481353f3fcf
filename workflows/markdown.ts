import type { Progress } from '../contract/results.ts';
import { fractionDone, progressLine } from '../contract/progress-text.ts';
import { formatBar, formatCount } from '../contract/units.ts';

/** Unescaped, the UI would make `__tmp__` bold, drop `<name>` and link `www.example.com`. */
export const escapeMarkdown = (text: string): string =>
  text.replace(/[\\`*_[\]<>&|~!#$@:]|(?<=www)\./gi, '\\$&').replace(/[\r\n]/g, ' ');

/** Temporal takes at most 400 bytes. The end of a label says which range it is, so the middle gives way. */
export function summaryOf(label: string): string {
  const characters = [...label];
  if (characters.length <= 90) return escapeMarkdown(label);
  return escapeMarkdown(`${characters.slice(0, 60).join('')}…${characters.slice(-28).join('')}`);
}

/** What the UI shows as the parent's current details. `Progress` bounds its lists, so this is bounded too. */
export function details(progress: Progress, workflowId: string): string {
  const { id, tables, failures, ranges, retryDeadline } = progress;
  const lines = [`### ${escapeMarkdown(id)}`, '', escapeMarkdown(progressLine(progress)), ''];
  if (tables.length > 0) lines.push('| Table | Progress | Rows | Ranges |', '| --- | --- | ---: | ---: |');
  for (const table of tables) {
    const bar = `${formatBar(fractionDone(table), 20)} ${Math.floor(100 * fractionDone(table))}%`;
    const cells = [
      escapeMarkdown(table.name),
      bar,
      formatCount(table.rows),
      `${table.ranges.done}/${table.ranges.total}`,
    ];
    lines.push(`| ${cells.join(' | ')} |`);
  }
  if (ranges.failed > 0) {
    lines.push('', `**Failed: ${formatCount(ranges.failed)}**`, '');
    lines.push(...failures.map(({ range, cause }) => `- ${escapeMarkdown(`${range}: ${cause}`)}`));
    const until = retryDeadline ? ` before ${retryDeadline}` : '';
    lines.push('', escapeMarkdown(`Fix the cause, then send the update retryFailed to ${workflowId}${until}.`));
  }
  return lines.join('\n');
}

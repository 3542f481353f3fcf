import { someOf } from '../contract/names.ts';
import type { SnapshotResult } from '../contract/results.ts';
import { countOf, formatAge, formatCount, formatSize } from '../contract/units.ts';
import { print, unsaid } from './output.ts';

export function printSnapshot(result: SnapshotResult): void {
  const { rows, bytes, ranges, consistency, instant, checks, work, base, server } = result;
  print(result.url);
  print(
    `${countOf(rows, 'row')} of ${countOf(result.tables, 'table')} in ${countOf(ranges, 'range')}${server ? ` from ${server}` : ''}: ` +
      `${formatSize(bytes)} in ${formatAge(performance.now())}, ${consistency}, verified ` +
      `${checks.sourceCount ? 'against' : 'without'} the source's count`,
  );
  if (instant) {
    const reused = base ? `, ${formatCount(work.partsReused)} reused from ${base}` : '';
    print(
      `As of ${instant}: ${countOf(work.dirtyKeys, 'dirty key')}, ${countOf(work.rowsReread, 'row')} re-read, ` +
        `${countOf(work.partsRewritten, 'part')} rewritten${reused}`,
    );
  }
  for (const note of unsaid(result.notes)) print(`Note: ${note}`);
  for (const [kind, names] of Object.entries(result.leftOut)) {
    if (names.length > 0) print(`Not copied, ${kind}: ${someOf(names)}`);
  }
}

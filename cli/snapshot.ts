import { snapshotInput } from '../contract/input.ts';
import { someOf } from '../contract/names.ts';
import type { SnapshotResult } from '../contract/results.ts';
import { countOf, formatAge, formatSize } from '../contract/units.ts';
import { normalizeDestination } from '../engine/store/destination.ts';
import { inputFromFlags } from './flags.ts';
import { launch, type LaunchFlags } from './launch.ts';
import { print, printJson } from './output.ts';

export async function run(tables: string[], options: LaunchFlags): Promise<void> {
  const { json, detach, local, taskQueue, ...fields } = options;
  const input = inputFromFlags(snapshotInput, { tables, ...fields });
  input.to = normalizeDestination(input.to, process.cwd());
  const flags = { json, detach, local, taskQueue };
  const result = await launch<SnapshotResult>({ type: 'snapshot', input, destination: input.to, flags });
  if (!result) return;
  if (json) return printJson(result);

  const { rows, bytes, ranges, consistency, checks } = result;
  print(result.url);
  print(
    `${countOf(rows, 'row')} of ${countOf(result.tables, 'table')} in ${countOf(ranges, 'range')}: ` +
      `${formatSize(bytes)} in ${formatAge(performance.now())}, ${consistency}, verified ` +
      `${checks.sourceCount ? 'against' : 'without'} the source's count`,
  );
  for (const [kind, names] of Object.entries(result.leftOut)) {
    if (names.length > 0) print(`Not copied, ${kind}: ${someOf(names)}`);
  }
}

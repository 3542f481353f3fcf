import { restoreInput } from '../contract/input.ts';
import type { RestoreResult } from '../contract/results.ts';
import { countOf, formatAge } from '../contract/units.ts';
import { splitSnapshot } from '../engine/repository/find-snapshot.ts';
import { normalizeDestination } from '../engine/store/destination.ts';
import { inputFromFlags } from './flags.ts';
import { launch, splitOptions, type LaunchFlags } from './launch.ts';
import { alignColumns, print, printJson } from './output.ts';

export async function run(snapshot: string, tables: string[], options: LaunchFlags): Promise<void> {
  const [flags, fields] = splitOptions(options);
  const input = inputFromFlags(restoreInput, { snapshot, ...(tables.length > 0 && { tables }), ...fields });
  input.snapshot = normalizeDestination(input.snapshot, process.cwd());
  const { destination } = splitSnapshot(input.snapshot);
  const result = await launch<RestoreResult>({ type: 'restore', input, destination, flags });
  if (!result) return;
  if (flags.json) return printJson(result);

  const { dryRun, restored, notes, server } = result;
  const lines = restored.map(({ from, to, rows, replaces }) => [
    from === to ? to : `${from} → ${to}`,
    countOf(rows, 'row'),
    replaces ? 'replacing the existing table' : '',
  ]);
  const objects =
    result.objects === undefined || result.rehearsed ? '' : ` and ${countOf(result.objects, 'other object')}`;
  const what = `${countOf(result.rows, 'row')} of ${countOf(result.tables, 'table')}${objects} from ${result.snapshot}${server ? ` to ${server}` : ''}`;
  const summary = dryRun
    ? `Would restore ${what}. Nothing was written.`
    : result.rehearsed
      ? `Rehearsed restoring ${what} in ${formatAge(performance.now())}. The rows were right, and have been dropped.`
      : `Restored ${what} in ${formatAge(performance.now())}.`;
  print([...alignColumns(lines, [1]), ...notes, summary].join('\n'));
}

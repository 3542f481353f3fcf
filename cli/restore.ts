import { describeHandover } from '../contract/handover-text.ts';
import { restoreInput } from '../contract/input.ts';
import type { RestoreResult } from '../contract/results.ts';
import { countOf, formatAge } from '../contract/units.ts';
import { splitSnapshot } from '../engine/repository/find-snapshot.ts';
import { normalizeDestination } from '../engine/store/destination.ts';
import { inputFromFlags, splitOptions, type LaunchFlags } from './flags.ts';
import { launch } from './launch.ts';
import { alignColumns, print, printJson, unsaid } from './output.ts';

function summarize(result: RestoreResult): string {
  const { rows, tables, objects, accounts, rehearsed, snapshot, server } = result;
  // The summary leaves out a count of zero schema objects (views, triggers, routines and events). The exception is a
  // restore of no tables, whose summary would otherwise list nothing.
  const showsObjects = objects !== undefined && !rehearsed && (objects > 0 || tables === 0);
  const things = [
    ...(tables > 0 ? [`${countOf(rows, 'row')} of ${countOf(tables, 'table')}`] : []),
    ...(showsObjects ? [countOf(objects, tables > 0 ? 'other object' : 'schema object')] : []),
    ...(accounts === undefined || rehearsed ? [] : [countOf(accounts, 'account')]),
  ];
  const what = `${new Intl.ListFormat('en-GB').format(things)} from ${snapshot}${server ? ` to ${server}` : ''}`;
  if (result.dryRun) return `Would restore ${what}. Nothing was written.`;
  const took = formatAge(performance.now());
  if (!rehearsed) return `Restored ${what} in ${took}.`;
  return `Rehearsed restoring ${what} in ${took}. The loaded tables matched the snapshot, and have been dropped.`;
}

export async function run(snapshot: string, tables: string[], options: LaunchFlags): Promise<void> {
  const [flags, fields] = splitOptions(options);
  const input = inputFromFlags(restoreInput, { snapshot, ...(tables.length > 0 && { tables }), ...fields });
  input.snapshot = normalizeDestination(input.snapshot, process.cwd());
  const { destination } = splitSnapshot(input.snapshot);
  const result = await launch<RestoreResult>({ type: 'restore', input, destination, flags });
  if (!result) return;
  if (flags.json) return printJson(result);

  const lines = result.restored.map(({ from, to, rows, replaces }) => [
    from === to ? to : `${from} → ${to}`,
    countOf(rows, 'row'),
    replaces ? 'replacing the existing table' : '',
  ]);
  const unlisted = result.tables - lines.length;
  const more = unlisted > 0 ? [`and ${countOf(unlisted, 'more table')}`] : [];
  print(
    [
      ...alignColumns(lines, [1]),
      ...more,
      ...unsaid(result.notes),
      summarize(result),
      ...describeHandover(result),
    ].join('\n'),
  );
}

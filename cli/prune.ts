import { pruneInput } from '../contract/input.ts';
import { countOf } from '../contract/units.ts';
import { prune } from '../engine/repository/prune.ts';
import { normalizeDestination, openStore } from '../engine/store/destination.ts';
import { inputFromFlags } from './flags.ts';
import { alignColumns, print, printJson } from './output.ts';

export async function run(destination: string, { json, ...fields }: { json?: boolean }): Promise<void> {
  const input = inputFromFlags(pruneInput, { destination, ...fields });
  const result = await prune(await openStore(normalizeDestination(input.destination, process.cwd())), input);
  if (json) return printJson(result);
  const { removed, kept, dryRun } = result;
  const verb = dryRun ? 'would be removed' : 'removed';
  const lines = [
    ...removed.map(({ id, status }) => [id, verb, status === 'unfinished' ? 'abandoned' : '']),
    ...kept.map(({ id, reason }) => [id, 'kept', reason]),
  ];
  print([...alignColumns(lines.sort()), `${countOf(removed.length, 'run')} ${verb}, ${kept.length} kept`].join('\n'));
}

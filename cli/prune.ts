import { pruneInput } from '../contract/input.ts';
import { phrase } from '../contract/phrases.ts';
import { countOf } from '../contract/units.ts';
import { prune } from '../engine/repository/prune.ts';
import { normalizeDestination, openStore } from '../engine/store/destination.ts';
import { versionsNote } from '../engine/store/store.ts';
import { inputFromFlags } from './flags.ts';
import { alignColumns, print, printJson } from './output.ts';

const whyKept = {
  newest: () => 'the newest',
  newestOfSelection: () => 'the newest with its selection of tables',
  nextBase: () => 'the base of the next refresh',
  noRule: () => 'neither --keep nor --keep-within is given',
  amongNewest: ({ keep }: { keep: number }) => `among the newest ${keep}`,
  recent: ({ within }: { within: string }) => `begun within ${within}`,
  base: ({ refresh }: { refresh: string }) => `the base of the unfinished refresh ${refresh}`,
  unreadable: () => 'its manifest cannot be read',
  unfinished: () => 'unfinished, and --abandoned is not given',
  writtenLately: () => 'unfinished, and written to lately',
  justFinished: () => 'it has just finished',
  lacksManifest: () => 'it lacks only its manifest, which a resume writes',
};

export async function run(destination: string, { json, ...fields }: { json?: boolean }): Promise<void> {
  const input = inputFromFlags(pruneInput, { destination, ...fields });
  const store = await openStore(normalizeDestination(input.destination, process.cwd()));
  const result = await prune(store, input);
  const notes = store.keepsDeleted ? [versionsNote(store)] : [];
  const { removed, dryRun } = result;
  const kept = result.kept.map(({ id, reason }) => ({ id, reason: phrase(whyKept, reason, undefined) }));
  if (json) return printJson({ ...result, kept, notes });
  const verb = dryRun ? 'would be removed' : 'removed';
  const lines = [
    ...removed.map(({ id, status }) => [id, verb, status === 'unfinished' ? 'abandoned' : '']),
    ...kept.map(({ id, reason }) => [id, 'kept', reason]),
  ];
  print(
    [...alignColumns(lines.sort()), ...notes, `${countOf(removed.length, 'run')} ${verb}, ${kept.length} kept`].join(
      '\n',
    ),
  );
}

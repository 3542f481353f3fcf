import { usageError } from '../../../contract/errors.ts';
import { parseInput, snapshotInput, type RefreshInput } from '../../../contract/input.ts';
import type { Manifest } from '../../../contract/manifest.ts';
import { printable, type TableName } from '../../../contract/names.ts';
import { tablePattern } from '../../../contract/patterns.ts';
import { outageSince } from '../../changes/outage.ts';
import { findSnapshot } from '../../repository/find-snapshot.ts';
import type { RunInput, Start } from '../../run/run.ts';
import type { Store } from '../../store/store.ts';
import { beginRun, surveySource } from '../inspect/begin-run.ts';
import { notesByReason, type Because } from '../inspect/serial.ts';
import { hasChanged } from './look.ts';
import { RefreshBase } from './refresh-base.ts';

export type RefreshFlags = Omit<RefreshInput, 'destination' | 'resume' | 'retryWindow'>;

const notInherited = ['consistency', 'count', 'resume', 'retryWindow'];

function inherit(store: Store, base: Manifest, flags: RefreshFlags): RunInput {
  const fields = Object.entries(base.input).filter(
    ([field]) => field in snapshotInput.shape && !notInherited.includes(field),
  );
  const inherited = parseInput(
    snapshotInput,
    Object.fromEntries(fields),
    (field) => `In ${base.id}, the input's ${field}`,
  );
  return { ...inherited, count: 'none', ...flags, to: store.url };
}

/** Whether a table is among those that a flag's patterns name. */
function matcher(
  flag: string,
  texts: string[] = [],
  known: TableName[],
  ignoreCase: boolean,
): (name: TableName) => boolean {
  const patterns = texts.map((text) => tablePattern(text, ignoreCase));
  const idle = patterns.find((pattern) => !known.some((name) => pattern.matches(name)));
  if (idle)
    throw usageError(
      `${flag} "${printable(idle.text)}" matches none of the snapshot's tables. Write it as db.table, or drop it.`,
    );
  return (name) => patterns.some((pattern) => pattern.matches(name));
}

/** Begins a refresh from a destination's newest snapshot, or returns that snapshot's id if it need not run. */
export async function beginRefresh(
  store: Store,
  id: string,
  flags: RefreshFlags,
  signal: AbortSignal,
): Promise<Start | string> {
  const { manifest } = await findSnapshot(store);
  const base = new RefreshBase(manifest);
  const survey = await surveySource(store, inherit(store, manifest, flags), signal, {
    earlier: manifest.tables,
    floors: (session) => base.floors(session),
  });
  const { start, tables, ignoreCase } = survey;
  const known = [...manifest.tables, ...tables.map(({ schema }) => schema)];
  const isIgnored = matcher('--ignore-changes', flags.ignoreChanges, known, ignoreCase);
  const isStale = matcher('--keep-stale', flags.keepStale, known, ignoreCase);
  const outage = await outageSince(store, manifest.id);
  const { afresh, gone } = base.link(survey, isStale, outage);

  const counts = (name: TableName): boolean => !isIgnored(name) && !isStale(name);
  if (flags.ifChanged && !outage && !gone.some(counts) && !(await hasChanged(store, manifest, survey, counts, signal)))
    return manifest.id;

  const because = (names: TableName[], reason: string): Because[] => names.map((name) => ({ name, reason }));
  const stale = tables.filter((table) => table.isStale).map(({ schema }) => schema);
  start.notes.push(
    ...notesByReason('copied afresh', afresh),
    ...notesByReason('carried over from an earlier instant', because(stale, '--keep-stale names it')),
    ...notesByReason('left out', because(gone, 'it was dropped or renamed')),
  );
  if (tables.some((table) => table.base)) start.base = manifest.id;
  return beginRun(store, id, survey);
}

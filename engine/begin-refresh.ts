import { usageError } from '../contract/errors.ts';
import { parseInput, snapshotInput, type RefreshInput } from '../contract/input.ts';
import type { Floor, Manifest, ManifestTable } from '../contract/manifest.ts';
import { nameKey, printable, type TableName } from '../contract/names.ts';
import { tablePattern } from '../contract/patterns.ts';
import { beginRun, surveySource } from './begin-run.ts';
import { findSnapshot } from './find-snapshot.ts';
import { whyLost } from './mysql/log/floor.ts';
import type { Session } from './mysql/session.ts';
import type { RunInput, Start } from './run.ts';
import { hasChanged } from './seal/look.ts';
import { outageSince } from './seal/outage.ts';
import { notesByReason, type Because } from './seal/serial.ts';
import type { Store } from './store/store.ts';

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

const floorKey = ({ file, offset, created }: Floor): string => `${file} ${offset} ${created}`;

/** Begins a refresh from a destination's newest snapshot, or returns that snapshot's id if it need not run. */
export async function beginRefresh(
  store: Store,
  id: string,
  flags: RefreshFlags,
  signal: AbortSignal,
): Promise<Start | string> {
  const { manifest: base } = await findSnapshot(store);
  const input = inherit(store, base, flags);
  const lost = new Map<string, string | undefined>();
  const floors = async (session: Session): Promise<Floor[]> => {
    const all = session.serverId === base.server.id ? base.tables.flatMap((table) => table.nextFloor ?? []) : [];
    for (const floor of all) if (!lost.has(floorKey(floor))) lost.set(floorKey(floor), await whyLost(session, floor));
    return all.filter((floor) => !lost.get(floorKey(floor)));
  };
  const survey = await surveySource(store, input, signal, { earlier: base.tables, floors });
  const { start, tables, ignoreCase } = survey;
  const outage = await outageSince(store, base.id);
  if (outage) for (const entry of base.tables) entry.nextFloor = undefined;
  const known = [...base.tables, ...tables.map(({ schema }) => schema)];
  const isIgnored = matcher('--ignore-changes', flags.ignoreChanges, known, ignoreCase);
  const isStale = matcher('--keep-stale', flags.keepStale, known, ignoreCase);
  const whyAfresh = (entry: ManifestTable | undefined): string | undefined => {
    if (start.server.id !== base.server.id)
      return `the source is another server (${start.server.id}) than the one that ${base.id} was taken from`;
    if (!entry) return `${base.id} has no such table`;
    if (isStale(entry)) return undefined;
    return entry.nextFloor
      ? lost.get(floorKey(entry.nextFloor))
      : (outage ?? 'the log has not been usable all the time since it was read');
  };

  const entries = new Map(base.tables.map((entry) => [nameKey(entry, ignoreCase), entry]));
  const afresh: Because[] = [];
  for (const table of tables) {
    const entry = entries.get(nameKey(table.schema, ignoreCase));
    entries.delete(nameKey(table.schema, ignoreCase));
    const reason = whyAfresh(entry);
    if (!reason && isStale(entry!))
      Object.assign(table, { base: entry, isStale: true, floor: undefined, serial: undefined });
    else if (table.serial) continue;
    else if (reason) afresh.push({ name: table.schema, reason });
    else Object.assign(table, { base: entry, floor: entry!.nextFloor });
  }
  const counts = (name: TableName): boolean => !isIgnored(name) && !isStale(name);
  const gone = [...entries.values()];
  if (flags.ifChanged && !outage && !gone.some(counts) && !(await hasChanged(store, base, survey, counts, signal)))
    return base.id;

  const because = (names: TableName[], reason: string): Because[] => names.map((name) => ({ name, reason }));
  const stale = tables.filter((table) => table.isStale).map(({ schema }) => schema);
  start.notes.push(
    ...notesByReason('copied afresh', afresh),
    ...notesByReason('carried over from an earlier instant', because(stale, '--keep-stale names it')),
    ...notesByReason('left out', because(gone, 'it was dropped or renamed')),
  );
  if (tables.some((table) => table.base)) start.base = base.id;
  return beginRun(store, id, survey);
}

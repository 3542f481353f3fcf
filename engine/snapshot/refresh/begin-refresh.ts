import { usageError } from '../../../contract/errors.ts';
import { assertKnownOptions } from '../../../contract/features.ts';
import { parseInput, runInput, snapshotInput, type RefreshInput, type SnapshotInput } from '../../../contract/input.ts';
import type { Manifest } from '../../../contract/manifest.ts';
import type { TableName } from '../../../contract/names.ts';
import { tablePattern } from '../../../contract/patterns.ts';
import { outageSince } from '../../changes/outage.ts';
import { findBase } from '../../repository/lineage.ts';
import { fateNotes, type Fated } from '../../run/fate.ts';
import type { Start, Survey } from '../../run/receipts.ts';
import type { Scope } from '../../run/run.ts';
import type { Store } from '../../store/store.ts';
import { beginRun, surveySource } from '../inspect/begin-run.ts';
import { excludesAny } from '../inspect/exclusions.ts';
import { descend } from './descend.ts';
import { addExclusions, keepHidden } from './inherited-exclusions.ts';
import { hasChanged } from './look.ts';
import { RefreshBase } from './refresh-base.ts';

export type RefreshFlags = Omit<RefreshInput, 'destination' | 'resume' | 'retryWindow'>;

const notInherited = [
  'consistency',
  'count',
  'resume',
  'retryWindow',
  'ifChanged',
  'ignoreChanges',
  'keepStale',
  'lock',
];

function inherit(base: Manifest): SnapshotInput {
  assertKnownOptions(`The snapshot ${base.id}`, base.input, runInput);
  const fields = Object.entries(base.input).filter(([field]) => !notInherited.includes(field));
  return parseInput(snapshotInput, Object.fromEntries(fields), (field) => `In ${base.id}, the input's ${field}`);
}

/** Whether a table is among those that an option's patterns name. */
function matcher(
  field: 'ignoreChanges' | 'keepStale',
  { start, tables, ignoreCase }: Survey,
  base: Manifest,
): (name: TableName) => boolean {
  const known = [...base.tables, ...tables.map(({ schema }) => schema)];
  const patterns = (start.input[field] ?? []).map((text) => tablePattern(text, ignoreCase));
  const idle = patterns.find((pattern) => !known.some((name) => pattern.matches(name)));
  if (idle) throw usageError({ code: 'idlePattern', field, pattern: idle.text });
  return (name) => patterns.some((pattern) => pattern.matches(name));
}

/** Begins a refresh from a destination's newest snapshot, or returns that snapshot's id if it need not run. */
export async function beginRefresh(
  store: Store,
  id: string,
  flags: RefreshFlags,
  scope: Scope,
): Promise<Start | string> {
  const { manifest } = await findBase(store);
  const base = new RefreshBase(manifest);
  const inherited = inherit(manifest);
  const { added, all } = addExclusions(inherited, flags);
  // The next refresh must be able to inherit it.
  parseInput(snapshotInput, { ...inherited, ...all });
  const full = await surveySource(store, { ...inherited, count: 'none', ...flags, ...all, to: store.url }, scope, {
    earlier: manifest.tables,
    added,
    floors: (session) => base.floors(session),
  });
  const [isIgnored, isStale] = [matcher('ignoreChanges', full, manifest), matcher('keepStale', full, manifest)];
  const outage = await outageSince(store, manifest.id);
  const fates = base.decide(full, isStale, outage);
  const hidden = await keepHidden(store, { manifest, exclusions: inherited }, full, fates, scope.signal);
  const { tables, dropped } = hidden;
  const hasBase = tables.some(({ fate }) => fate.kind === 'carried' || fate.kind === 'stale');
  const notes = [...fateNotes(['copied', 'stale', 'dropped'], [...tables, ...dropped]), ...full.start.notes];
  const survey = { ...full, tables, start: { ...full.start, notes, base: hasBase ? manifest.id : undefined } };

  const counts = ({ schema }: Fated): boolean => !isIgnored(schema) && !isStale(schema);
  const maySkip = flags.ifChanged && !outage && !excludesAny(added) && !dropped.some(counts);
  if (maySkip && !(await hasChanged(store, manifest, { ...survey, tables: tables.filter(counts) }, scope.signal)))
    return manifest.id;
  const cured = await descend(store, id, manifest, full, survey);
  await hidden.assertMayRead(cured.tables);
  return beginRun(store, id, cured);
}

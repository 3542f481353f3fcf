import { usageError } from '../../../contract/errors.ts';
import { assertKnownOptions } from '../../../contract/features.ts';
import {
  mirrorInput,
  parseInput,
  runInput,
  type MirrorInput,
  type RefreshInput,
  type RunInput,
} from '../../../contract/input.ts';
import type { Manifest } from '../../../contract/manifest.ts';
import type { TableName } from '../../../contract/names.ts';
import { tablePattern } from '../../../contract/patterns.ts';
import { outageSince } from '../../changes/outage.ts';
import { selectionOf } from '../../repository/lineage.ts';
import { fateNotes, type Fated } from '../../run/fate.ts';
import type { Survey } from '../../run/receipts.ts';
import type { Scope } from '../../run/run.ts';
import { isSameJson } from '../../store/receipts.ts';
import type { Store } from '../../store/store.ts';
import { surveySource } from '../inspect/begin-run.ts';
import { descend } from './descend.ts';
import { addTo, beyond, hidingNotes, keepHidden } from './inherited-exclusions.ts';
import { hasChanged } from './look.ts';
import { RefreshBase } from './refresh-base.ts';

export type RefreshFlags = Omit<RefreshInput, 'destination' | 'resume' | 'retryWindow'>;

const notInherited = [
  ...['consistency', 'count', 'resume', 'retryWindow', 'lock', 'full', 'mirror'],
  ...['ifChanged', 'ignoreChanges', 'keepStale', 'audit'],
];

/** The options of a snapshot that hold for its refreshes too. */
export function inherit(base: Manifest): MirrorInput {
  assertKnownOptions(`The snapshot ${base.id}`, base.input, runInput);
  const fields = Object.entries(base.input).filter(([field]) => !notInherited.includes(field));
  return parseInput(mirrorInput, Object.fromEntries(fields), (field) => `In ${base.id}, the input's ${field}`);
}

/** The input of a refresh of this base. */
export function inputOfRefresh(store: Store, base: Manifest, flags: RefreshFlags): MirrorInput {
  const inherited = inherit(base);
  const all = addTo(inherited, flags);
  // The next refresh must be able to inherit it.
  parseInput(mirrorInput, { ...inherited, ...all });
  return { ...inherited, count: 'none', ...flags, ...all, to: store.url };
}

/** Whether a table is among those that an option's patterns name. */
export function matcher(
  field: 'ignoreChanges' | 'keepStale',
  { start, tables, ignoreCase }: Survey,
  base: Manifest | undefined,
): (name: TableName) => boolean {
  const known = [...(base?.tables ?? []), ...tables.map(({ schema }) => schema)];
  const patterns = (start.input[field] ?? []).map((text) => tablePattern(text, ignoreCase));
  const idle = patterns.find((pattern) => !known.some((name) => pattern.matches(name)));
  if (idle) throw usageError({ code: 'idlePattern', field, pattern: idle.text });
  return (name) => patterns.some((pattern) => pattern.matches(name));
}

/** Whether the base is what the input asks for, unless its tables have changed. */
const asksTheSame = (input: RunInput, base: MirrorInput): boolean =>
  selectionOf(input) === selectionOf(base) &&
  (['keep', 'keepWithin', 'grace', 'deletes', 'catalog', 'views'] as const).every((field) =>
    isSameJson(input[field], base[field]),
  );

/** What a run would begin with that goes on from a base. Undefined if it need not run. */
export async function surveyRefresh(
  store: Store,
  id: string,
  manifest: Manifest,
  input: RunInput,
  scope: Scope,
): Promise<Survey | undefined> {
  const base = new RefreshBase(manifest);
  const inherited = inherit(manifest);
  const added = beyond(input, inherited);
  const full = await surveySource(store, input, scope, {
    earlier: input.tables.every((pattern) => inherited.tables.includes(pattern)) ? manifest.tables : undefined,
    added,
    floors: (session) => base.floors(session),
  });
  const [isIgnored, isStale] = [matcher('ignoreChanges', full, manifest), matcher('keepStale', full, manifest)];
  const outage = await outageSince(store, manifest.id);
  const fates = base.decide(full, isStale, outage);
  const hidden = await keepHidden(store, { manifest, input: inherited }, full, fates, scope.signal);
  const { tables, dropped } = hidden;
  const hasBase = tables.some(({ fate }) => fate.kind === 'carried' || fate.kind === 'stale');
  const notes = [
    ...hidingNotes(manifest.id, input, inherited),
    ...fateNotes(['copied', 'stale', 'dropped'], [...tables, ...dropped]),
    ...full.start.notes,
  ];
  const survey = { ...full, tables, start: { ...full.start, notes, base: hasBase ? manifest.id : undefined } };

  const counts = ({ schema }: Fated): boolean => !isIgnored(schema) && !isStale(schema);
  const isAlike =
    asksTheSame(input, inherited) && !dropped.some(counts) && isSameJson(full.objects, manifest.objects ?? []);
  const maySkip = input.ifChanged && !input.audit && !outage && isAlike;
  if (maySkip && !(await hasChanged(store, manifest, { ...survey, tables: tables.filter(counts) }, scope.signal)))
    return undefined;
  const cured = await descend(store, id, manifest, full, survey);
  await hidden.assertMayRead(cured.tables);
  return cured;
}

import pMap from 'p-map';
import { RangesnapError, verificationError } from '../../../contract/errors.ts';
import type { PlanInput } from '../../../contract/input.ts';
import type { Manifest, ManifestTable, TableSchema } from '../../../contract/manifest.ts';
import { nameKey, printable, someOf, type TableName } from '../../../contract/names.ts';
import { matchesColumn, tablePattern } from '../../../contract/patterns.ts';
import { withSession } from '../../mysql/session.ts';
import { hashOfSchema, isOfMirror, readIndex } from '../../repository/read-manifest.ts';
import type { Fate, Fated } from '../../run/fate.ts';
import type { Survey } from '../../run/receipts.ts';
import { sourceOf } from '../../run/run.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { storeConcurrency, type Store } from '../../store/store.ts';
import {
  assertStillHidden,
  excludesAny,
  hidingPatterns,
  layout,
  withMaskedExcluded,
  type Exclusions,
} from '../inspect/exclusions.ts';
import type { Narrowings } from '../inspect/narrowing.ts';

/** The options of a refresh that add to its base's. */
export const additiveFields = ['exclude', 'excludeColumn', 'mask', 'schemaOnly', 'where'] as const;

export type Additive = Exclusions & Narrowings;

/** What `given` has and `other` lacks. */
export function beyond(given: Additive, other: Additive): Required<Additive> {
  const own = (field: keyof Additive): string[] =>
    [...new Set(given[field])].filter((one) => !other[field]?.includes(one));
  return Object.fromEntries(additiveFields.map((field) => [field, own(field)])) as Required<Additive>;
}

/** The options of a base, and those that a refresh gives. */
export function addTo(inherited: Additive, given: Additive): Additive {
  const [added, all]: [Required<Additive>, Additive] = [beyond(given, inherited), {}];
  for (const field of additiveFields) {
    all[field] = added[field].length > 0 ? [...(inherited[field] ?? []), ...added[field]] : inherited[field];
  }
  return all;
}

/** What a run must say if it hides other things than its base did. */
export function hidingNotes(base: string, input: Additive, inherited: Additive): string[] {
  const listed = (one: Additive, fields: readonly (keyof Additive)[]): string =>
    someOf(fields.flatMap((field) => one[field] ?? []).map((text) => `"${printable(text)}"`));
  const [added, lifted] = [
    listed(beyond(input, inherited), ['exclude', 'excludeColumn', 'mask']),
    listed(beyond(inherited, input), additiveFields),
  ];
  return [
    ...(added
      ? [`${base} and older snapshots still hold the values that this run hides with ${added}, until they are removed.`]
      : []),
    ...(lifted ? [`This run lacks exclusions that ${base} had: ${lifted}.`] : []),
  ];
}

/** A mirror's run states its whole selection, so it may ask for columns that its base left out. Those are no secret. */
function withoutLifted(schema: TableSchema, patterns: string[], ignoreCase: boolean): TableSchema {
  const isHidden = (name: string): boolean =>
    patterns.some((pattern) => matchesColumn(pattern, schema, name, ignoreCase));
  const lifted = schema.excludedColumns.filter((name) => !isHidden(name));
  return {
    ...schema,
    columns: [...schema.columns, ...lifted.map((name) => ({ name, type: '', nullable: true, generated: false }))],
    excludedColumns: schema.excludedColumns.filter(isHidden),
  };
}

/** `now` are the schemas that the tables have now, which spare the reading of a mirror's indexes. */
async function readSchemas(store: Store, base: Manifest, now: TableSchema[]): Promise<TableSchema[]> {
  const byHash = new Map(isOfMirror(base) ? now.map((schema) => [hashOfSchema(schema), schema]) : []);
  const read = async (table: ManifestTable): Promise<TableSchema> =>
    byHash.get(table.mirror?.schemaSha256 ?? '') ?? (await readIndex(store, base.id, table)).schema;
  try {
    return await pMap(base.tables, read, { concurrency: storeConcurrency });
  } catch (error) {
    if (!(error instanceof RangesnapError) || error.kind !== 'verification') throw error;
    throw verificationError(`${error.message} Without it the exclusions cannot be checked. Take a full snapshot.`);
  }
}

export interface Fates {
  tables: RunTable[];
  dropped: Fated[];
}

export interface HiddenFates extends Fates {
  /** For the same tables with later fates: one that was to stay stale has not been judged. */
  assertMayRead: (later: RunTable[]) => Promise<void>;
}

/** Keeps what is excluded out of a refresh: no part that holds it is carried, and no column that may hold it is read. */
export async function keepHidden(
  store: Store,
  base: { manifest: Manifest; input: PlanInput },
  { start, tables: inFull, ignoreCase }: Survey,
  fates: Fates,
  signal: AbortSignal,
): Promise<HiddenFates> {
  if (!excludesAny(start.input)) return { ...fates, assertMayRead: () => Promise.resolve() };
  const stored = await readSchemas(
    store,
    base.manifest,
    inFull.map(({ schema }) => schema),
  );
  // A pattern that is gone while another is new may only be spelled otherwise, so it still counts.
  const isRespelled = excludesAny(beyond(start.input, base.input));
  const exclusions = isRespelled ? base.input : start.input;
  const before = stored.map((schema) =>
    withoutLifted(withMaskedExcluded(schema), hidingPatterns(start.input), ignoreCase),
  );
  const schemas = new Map(stored.map((schema) => [nameKey(schema, ignoreCase), schema]));
  const afresh = new Map(inFull.map(({ schema, fate }) => [schema, fate]));
  const added = beyond(start.input, base.input).excludeColumn;
  const matches = (texts: string[] = [], name: TableName): boolean =>
    texts.some((text) => tablePattern(text, ignoreCase).matches(name));
  // A table that only this run's patterns select is taken as it is, as a full snapshot would take it.
  const isAskedFor = (name: TableName): boolean =>
    !matches(base.input.tables, name) || matches(base.input.exclude, name);

  const fateOf = ({ schema, fate }: RunTable): Fate => {
    const [old, full] = [schemas.get(nameKey(schema, ignoreCase)), afresh.get(schema)];
    if (!old || !full || (fate.kind !== 'carried' && fate.kind !== 'stale')) return fate;
    const names = [...old.columns.map(({ name }) => name), ...schema.excludedColumns];
    if (names.some((name) => added.some((pattern) => matchesColumn(pattern, schema, name, ignoreCase)))) {
      return full.kind === 'copied' ? { ...full, reason: { code: 'exclusionAdded' } } : full;
    }
    // The log's older rows have their columns in other places, so an excluded value could be spilled as a key.
    const hasMoved = fate.kind === 'carried' && layout(old) !== layout(schema);
    return hasMoved && full.kind === 'copied' ? { ...full, reason: { code: 'redefined' } } : fate;
  };
  const tables = fates.tables.map((table) => ({ ...table, fate: fateOf(table) }));
  const now = tables.map(({ schema }) => schema);
  const judged = new Set(now.filter(isAskedFor));
  const assertMayRead = async (fated: RunTable[]): Promise<void> => {
    const toRead = fated.flatMap(({ schema, fate }) => (fate.kind === 'stale' || judged.has(schema) ? [] : schema));
    if (toRead.length === 0) return;
    await withSession(sourceOf(start), signal, (session) =>
      assertStillHidden(session, { before, exclusions, now, toRead, ignoreCase }),
    );
    for (const schema of toRead) judged.add(schema);
  };
  await assertMayRead(tables);

  const dropped = fates.dropped.map(({ schema, fate }): Fated => {
    const isExcluded = matches(start.input.exclude, schema);
    return { schema, fate: isExcluded ? { kind: 'dropped', reason: { code: 'excluded' } } : fate };
  });
  return { tables, dropped, assertMayRead };
}

import pMap from 'p-map';
import { RangesnapError, verificationError } from '../../../contract/errors.ts';
import type { PlanInput } from '../../../contract/input.ts';
import type { Manifest, ManifestTable, TableSchema } from '../../../contract/manifest.ts';
import { nameKey, type TableName } from '../../../contract/names.ts';
import { matchesColumn, tablePattern } from '../../../contract/patterns.ts';
import { withSession } from '../../mysql/session.ts';
import { hashOfSchema, isOfMirror, readIndex } from '../../repository/read-manifest.ts';
import type { Fate, Fated } from '../../run/fate.ts';
import type { Survey } from '../../run/receipts.ts';
import { sourceOf } from '../../run/run.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { storeConcurrency, type Store } from '../../store/store.ts';
import { assertStillHidden, excludesAny, layout, type Exclusions } from '../inspect/exclusions.ts';

export const exclusionFields = ['exclude', 'excludeColumn'] as const;

/** The patterns that `given` has and `other` lacks. */
export function exclusionsBeyond(given: Exclusions, other: Exclusions): Required<Exclusions> {
  const beyond = (field: keyof Exclusions): string[] =>
    [...new Set(given[field])].filter((one) => !other[field]?.includes(one));
  return { exclude: beyond('exclude'), excludeColumn: beyond('excludeColumn') };
}

/** The patterns of a base, and those that a refresh gives. */
export function addExclusions(inherited: Exclusions, given: Exclusions): Exclusions {
  const [added, all]: [Required<Exclusions>, Exclusions] = [exclusionsBeyond(given, inherited), {}];
  for (const field of exclusionFields) {
    all[field] = added[field].length > 0 ? [...(inherited[field] ?? []), ...added[field]] : inherited[field];
  }
  return all;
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
  const isRespelled = excludesAny(exclusionsBeyond(start.input, base.input));
  const exclusions = isRespelled ? base.input : start.input;
  const before = stored.map((schema) => withoutLifted(schema, start.input.excludeColumn ?? [], ignoreCase));
  const schemas = new Map(stored.map((schema) => [nameKey(schema, ignoreCase), schema]));
  const afresh = new Map(inFull.map(({ schema, fate }) => [schema, fate]));
  const added = exclusionsBeyond(start.input, base.input).excludeColumn;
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

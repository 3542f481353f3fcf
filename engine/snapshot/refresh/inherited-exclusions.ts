import pMap from 'p-map';
import { RangesnapError, verificationError } from '../../../contract/errors.ts';
import type { Manifest, TableSchema } from '../../../contract/manifest.ts';
import { nameKey } from '../../../contract/names.ts';
import { matchesColumn, tablePattern } from '../../../contract/patterns.ts';
import { withSession } from '../../mysql/session.ts';
import { readIndex } from '../../repository/read-manifest.ts';
import type { Fate, Fated } from '../../run/fate.ts';
import type { Survey } from '../../run/receipts.ts';
import { sourceOf } from '../../run/run.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { storeConcurrency, type Store } from '../../store/store.ts';
import { assertStillHidden, excludesAny, layout, type Exclusions } from '../inspect/exclusions.ts';

export const exclusionFields = ['exclude', 'excludeColumn'] as const;

/** The patterns that a refresh gives and its base lacks, and those of both. */
export function addExclusions(inherited: Exclusions, given: Exclusions): { added: Exclusions; all: Exclusions } {
  const [added, all]: [Exclusions, Exclusions] = [{}, {}];
  for (const field of exclusionFields) {
    const had = inherited[field];
    added[field] = [...new Set(given[field])].filter((pattern) => !had?.includes(pattern));
    all[field] = added[field].length > 0 ? [...(had ?? []), ...added[field]] : had;
  }
  return { added, all };
}

async function readSchemas(store: Store, base: Manifest): Promise<TableSchema[]> {
  try {
    return await pMap(base.tables, async (table) => (await readIndex(store, base.id, table)).schema, {
      concurrency: storeConcurrency,
    });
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
  base: { manifest: Manifest; exclusions: Exclusions },
  { start, tables: inFull, ignoreCase }: Survey,
  fates: Fates,
  signal: AbortSignal,
): Promise<HiddenFates> {
  if (!excludesAny(start.input)) return { ...fates, assertMayRead: () => Promise.resolve() };
  const { exclude = [], excludeColumn = [] } = start.input;
  const before = await readSchemas(store, base.manifest);
  const schemas = new Map(before.map((schema) => [nameKey(schema, ignoreCase), schema]));
  const afresh = new Map(inFull.map(({ schema, fate }) => [schema, fate]));
  const added = excludeColumn.filter((pattern) => !base.exclusions.excludeColumn?.includes(pattern));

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
  const judged = new Set<TableSchema>();
  const assertMayRead = async (fated: RunTable[]): Promise<void> => {
    const toRead = fated.flatMap(({ schema, fate }) => (fate.kind === 'stale' || judged.has(schema) ? [] : schema));
    if (toRead.length === 0) return;
    await withSession(sourceOf(start), signal, (session) =>
      assertStillHidden(session, { before, exclusions: base.exclusions, now, toRead, ignoreCase }),
    );
    for (const schema of toRead) judged.add(schema);
  };
  await assertMayRead(tables);

  const patterns = exclude.map((text) => tablePattern(text, ignoreCase));
  const dropped = fates.dropped.map(({ schema, fate }): Fated => {
    const isExcluded = patterns.some((pattern) => pattern.matches(schema));
    return { schema, fate: isExcluded ? { kind: 'dropped', reason: { code: 'excluded' } } : fate };
  });
  return { tables, dropped, assertMayRead };
}

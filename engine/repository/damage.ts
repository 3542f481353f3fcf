import pMap from 'p-map';
import { RangesnapError, verificationError } from '../../contract/errors.ts';
import type { ManifestTable, Part } from '../../contract/manifest.ts';
import { checkHash } from '../parquet/part-reader.ts';
import { storeConcurrency, type Store } from '../store/store.ts';
import { checkPart, checkStoredHash, checkTables, isTagged, listObjects, tagOfParts } from './check-parts.ts';
import { snapshotKeys, tablePath, workKeys } from './layout.ts';
import { hasManifest, partsOf, readIndex } from './read-manifest.ts';

// How a refresh learns that some of its base cannot be carried over.

const marksOf = workKeys.damaged;
const hashedAtOnce = 2 ** 20;

export const isDamage = (error: unknown): error is RangesnapError =>
  error instanceof RangesnapError && error.kind === 'verification';

export const unlessDamaged = <Value>(reading: Promise<Value>): Promise<Value | undefined> =>
  reading.catch((error: unknown) => {
    if (!isDamage(error)) throw error;
    return undefined;
  });

/** `what` is a part's file, or in a mirror a table's path. */
export const markDamaged = (store: Store, base: string, what: string): Promise<void> =>
  store.put(`${marksOf(base)}/${what}`, [Buffer.from('\n')]);

/** Uses some of a base. Damage that shows only now fails this refresh, and leaves a mark for the next. */
export async function usingBase<Result>(
  store: Store,
  base: string,
  what: string,
  use: () => Promise<Result>,
): Promise<Result> {
  try {
    return await use();
  } catch (error) {
    // An attempt that outlives its run may find the base pruned.
    if (!isDamage(error) || !(await hasManifest(store, base))) throw error;
    await markDamaged(store, base, what);
    throw verificationError(`${error.message} Start a new refresh, which copies that table afresh.`);
  }
}

/**
 * Those of a snapshot's tables that are damaged. It downloads a part only if the store has no checksum of it, and the
 * table's parts are not the objects that were published. A mirror looks at no table here, and goes by the marks alone.
 */
export async function findDamaged(store: Store, id: string, tables: ManifestTable[]): Promise<Set<ManifestTable>> {
  const marks = await listObjects(store, marksOf(id));
  if (tables.some(({ mirror }) => mirror)) {
    return new Set(tables.filter((entry) => marks.has(`${marksOf(id)}/${tablePath(entry)}`)));
  }
  const objects = await listObjects(store, `${id}/data`);
  const damaged = new Set<ManifestTable>();
  // One step published all the parts, so the store keeps a checksum of each or of none.
  let first: Promise<boolean> | undefined;
  const checkHashIfKept = async (key: string, part: Part): Promise<void> => {
    if (!first) await (first = checkStoredHash(store, key, part));
    else if (await first.catch(() => true)) await checkStoredHash(store, key, part);
  };
  const checkTable = async (entry: ManifestTable): Promise<void> => {
    const parts = partsOf(await readIndex(store, id, entry));
    if (parts.some(({ file }) => marks.has(`${marksOf(id)}/${file}`))) return void damaged.add(entry);
    const folder = snapshotKeys.data(id, entry);
    const isUntouched = tagOfParts(objects, folder, parts) === entry.partsTag;
    const check = async (part: Part): Promise<void> => {
      const key = `${folder}/${part.file}`;
      // These are the very bytes whose footer was verified.
      if (isUntouched && isTagged(store, objects.get(key), part)) return checkHashIfKept(key, part);
      await checkPart(store, key, objects.get(key)?.bytes, part, entry);
      if (!(await checkStoredHash(store, key, part)) && !isUntouched) await checkHash(store, key, part, hashedAtOnce);
    };
    await pMap(parts, check, { concurrency: storeConcurrency });
  };
  const noting = (entry: ManifestTable): Promise<void> =>
    checkTable(entry).catch((error: unknown) => {
      if (!isDamage(error)) throw error;
      damaged.add(entry);
    });
  await checkTables(tables, noting);
  return damaged;
}

import pMap from 'p-map';
import { verificationError } from '../../contract/errors.ts';
import type { Manifest, ManifestTable, Part } from '../../contract/manifest.ts';
import { printable, tableLabel } from '../../contract/names.ts';
import { rowsIn, sumOf } from '../../contract/sums.ts';
import { formatAge } from '../../contract/units.ts';
import { LiveRows } from '../parquet/live-rows.ts';
import { storeConcurrency, type Store } from '../store/store.ts';
import { checkIceberg } from './check-iceberg.ts';
import { checkPart, checkStoredHash, checkTables, listObjects, tagOfParts, withDeletes } from './check-parts.ts';
import { readHead } from './commits.ts';
import { isDamage, unlessDamaged } from './damage.ts';
import { dataFolder, mirrorKeys, snapshotKeys } from './layout.ts';
import { bytesOfParts, isOfMirror, partsOf, readIndex } from './read-manifest.ts';

export interface VerifyOptions {
  deep: boolean;
  maxAgeMs?: number;
  onPart?: (done: number, total: number) => void;
}

export interface Findings {
  problems: string[];
  /** Files that the snapshot does not name. One that a query on a table's folder would read is a problem too. */
  strays: string[];
  /** How many parts had their hash checked neither here nor by the store. */
  unhashedParts: number;
  /** The tables that have such parts, and whose parts have been written since they were published. */
  rewritten: string[];
}

const deepMemory = 192 * 2 ** 20;

/** Checks a published snapshot from the destination alone, and goes on after a problem to find them all. */
export async function verifySnapshot(store: Store, manifest: Manifest, options: VerifyOptions): Promise<Findings> {
  const { id, tables } = manifest;
  const problems: string[] = [];
  const noting = async <Result>(check: () => Promise<Result>): Promise<Result | undefined> =>
    check().catch((error: unknown) => {
      if (!isDamage(error)) throw error;
      problems.push(error.message);
      return undefined;
    });

  const age = Date.now() - Date.parse(manifest.startedAt);
  const { maxAgeMs = Infinity } = options;
  if (age > maxAgeMs) {
    problems.push(`The snapshot began ${formatAge(age)} ago, which is more than ${formatAge(maxAgeMs)}.`);
  }
  if (rowsIn(tables) !== manifest.rows || sumOf(tables, 'bytes') !== manifest.bytes) {
    problems.push("The manifest's totals are not those of its tables.");
  }

  const isMirror = isOfMirror(manifest);
  const listedAt = (isMirror ? await unlessDamaged(readHead(store)) : undefined)?.number ?? 0;
  const objects = await listObjects(store, isMirror ? mirrorKeys.tables : id);
  // A mirror's folders hold the files of its other snapshots too, and no query reads a file that Iceberg does not name.
  const unnamed = new Set(isMirror ? [] : objects.keys());
  unnamed.delete(snapshotKeys.manifest(id));
  let [done, unhashedParts] = [0, 0];
  const [rewritten, allParts] = [new Set<string>(), sumOf(tables, 'parts')];
  const checkTable = async (entry: ManifestTable): Promise<void> => {
    const folder = dataFolder(id, entry);
    unnamed.delete(snapshotKeys.index(id, entry));
    const index = await noting(() => readIndex(store, id, entry));
    // Without the index there is no telling parts from strays.
    if (!index) return [...unnamed].filter((key) => key.startsWith(`${folder}/`)).forEach((key) => unnamed.delete(key));
    const parts = partsOf(index);
    if (rowsIn(parts) !== entry.rows || bytesOfParts(parts) !== entry.bytes || parts.length !== entry.parts) {
      problems.push(`The manifest's totals for ${tableLabel(entry)} are not those of its index.`);
    }
    const isRewritten = entry.partsTag !== undefined && entry.partsTag !== tagOfParts(objects, folder, parts);
    const check = async (part: Part): Promise<void> => {
      for (const file of withDeletes(part)) {
        const key = `${folder}/${file.file}`;
        unnamed.delete(key);
        await checkPart(store, key, objects.get(key)?.bytes, file, entry);
        if (options.deep || (await checkStoredHash(store, key, file))) continue;
        if (file === part) unhashedParts++;
        if (isRewritten) rewritten.add(tableLabel(entry));
      }
      if (options.deep) {
        const key = `${folder}/${part.file}`;
        await decodeAll(await LiveRows.open(store, key, part, index.schema.columns, deepMemory), key, part);
      }
      options.onPart?.(++done, allParts);
    };
    await pMap(parts, (part) => noting(() => check(part)), { concurrency: options.deep ? 2 : storeConcurrency });
  };
  await (options.deep ? pMap(tables, checkTable, { concurrency: 1 }) : checkTables(tables, checkTable));

  if (isMirror) problems.push(...(await checkIceberg(store, manifest, { objects, listedAt }, options.deep)));

  const strays = [...unnamed].map((key) => printable(key.slice(id.length + 1))).sort();
  for (const stray of strays.filter((key) => key.startsWith('data/') && /(\.parquet|\/[^/._][^/]*)$/.test(key))) {
    problems.push(`${stray} is no part of the snapshot, but a query on its folder would read it.`);
  }
  return { problems: problems.sort(), strays, unhashedParts, rewritten: [...rewritten].sort() };
}

async function decodeAll(reader: LiveRows, key: string, part: Part): Promise<void> {
  let rows = 0;
  for (const group of reader.groupRows.keys()) for await (const batch of reader.batches(group)) rows += batch.rows;
  if (rows !== part.rows) throw verificationError(`The part ${key} decodes to ${rows} rows, not ${part.rows}.`);
}

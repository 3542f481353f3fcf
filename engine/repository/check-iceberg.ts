import pMap from 'p-map';
import type { Manifest, ManifestTable } from '../../contract/manifest.ts';
import type { CommittedTable } from '../../contract/mirror-format.ts';
import { tableLabel } from '../../contract/names.ts';
import { hintFile, metadataFile, metadataOf } from '../iceberg/metadata.ts';
import { sha256Of } from '../store/receipts.ts';
import { storeConcurrency, type Store, type StoredObject } from '../store/store.ts';
import { readHead } from './commits.ts';
import { unlessDamaged } from './damage.ts';
import { mirrorKeys } from './layout.ts';
import { foreignMetadata, foreignWriter, MirrorTables } from './mirror-tables.ts';
import { readSettled } from './settled.ts';

/** The problems that an Iceberg reader of a mirror's snapshot would have, beyond those of its parts. */
export async function checkIceberg(
  store: Store,
  manifest: Manifest,
  objects: Map<string, StoredObject>,
  deep: boolean,
): Promise<string[]> {
  const mirror = new MirrorTables(store);
  // After the listing, so that it knows every version that is listed.
  const head = await readHead(store);
  if (!head) return [`The mirror ${store.url} has lost its commits.`];
  const settled = await readSettled(store, head);

  const checkManifests = async (entry: ManifestTable): Promise<string[]> => {
    const index = entry.mirror && (await unlessDamaged(mirror.indexOf({ ...entry, id: entry.mirror.id })));
    const problems: string[] = [];
    for (const { file, bytes, sha256 } of index?.iceberg.avro ?? []) {
      const key = `${mirrorKeys.table(entry)}/${file}`;
      const isWhole =
        objects.get(key)?.bytes === bytes && (!deep || sha256Of((await store.get(key)) ?? Buffer.alloc(0)) === sha256);
      if (!isWhole) problems.push(`The Iceberg manifest ${store.url}/${key} is missing or damaged.`);
    }
    return problems;
  };

  const checkHint = async (table: CommittedTable): Promise<string[]> => {
    const folder = mirrorKeys.table(table);
    const hint = Number((await store.get(`${folder}/${hintFile}`))?.toString());
    if (hint > table.version && (await readHead(store, head)) !== head) return [];
    // A run is about to move it, or else the next one does.
    if (table.changedIn > settled.tables && !(hint >= table.version)) return [];
    if (hint !== table.version) return [`The version hint of ${tableLabel(table)} is not ${table.version}.`];
    const key = `${folder}/${metadataFile(hint)}`;
    const [stored, iceberg] = [await store.get(key), await unlessDamaged(mirror.asIceberg(head, table))];
    const isWhole = !iceberg || stored?.toString() === JSON.stringify(metadataOf(iceberg));
    return isWhole || (await readHead(store, head)) !== head ? [] : [`${store.url}/${key} is missing or damaged.`];
  };

  const versions = new Map(head.tables.map((table) => [mirrorKeys.table(table), table.version]));
  const foreign = [...objects.keys()].filter((key) =>
    foreignMetadata([key], versions.get(key.split('/', 3).join('/')) ?? 0),
  );
  const many = { concurrency: storeConcurrency };
  return [
    ...(await pMap(manifest.tables, checkManifests, many)).flat(),
    ...(await pMap(head.tables, checkHint, many)).flat(),
    ...foreign.map((key) => foreignWriter(store, key).message),
  ];
}

import pMap from 'p-map';
import { permanentError, toSafeError, verificationError } from '../../../contract/errors.ts';
import type { ReportTables, RunRef } from '../../../contract/jobs.ts';
import type { Manifest, ManifestTable } from '../../../contract/manifest.ts';
import { tableLabel } from '../../../contract/names.ts';
import { zip } from '../../../contract/zip.ts';
import { checkChecksum, checkStoredHash, listObjects, tagOfParts } from '../../repository/check-parts.ts';
import { fixOutcome } from '../../repository/claims.ts';
import { snapshotKeys, workKeys } from '../../repository/layout.ts';
import { prunedError } from '../../repository/pruned-runs.ts';
import { hasManifest, readManifest } from '../../repository/read-manifest.ts';
import { usingPart } from '../../run/range-state.ts';
import { receipts } from '../../run/receipts.ts';
import { inRun, type Run, type Scope } from '../../run/run.ts';
import { needReceipt, sha256Of, toJson } from '../../store/receipts.ts';
import { storeConcurrency, type Store, type StoredObject } from '../../store/store.ts';
import { manifestOf } from './manifest.ts';
import { assemble, readOutcome, type Assembled } from './table-index.ts';

/** Publishes a verified run in a folder of its own, unless that is done, and then removes its work. */
export async function publishPlain(store: Store, ref: RunRef, scope: Scope, report: ReportTables): Promise<Manifest> {
  const written = (await hasManifest(store, ref.id))
    ? undefined
    : await inRun(ref, scope, (run) => publishRun(run, report));
  const manifest = written ?? (await readManifest(store, ref.id));
  if (!manifest) throw permanentError(`The manifest of ${store.url}/${ref.id} was removed as soon as it was written.`);
  return { ...manifest, notes: [...manifest.notes, ...(await removeWork(store, ref.id))] };
}

/** Deletes a run's work. The snapshot is complete by now, so a failure is returned as a note. */
async function removeWork(store: Store, id: string): Promise<string[]> {
  try {
    await store.remove(workKeys.folder(id));
    return [];
  } catch (error) {
    const left = `The snapshot is whole, but ${store.url}/${workKeys.folder(id)} is left, and can be deleted.`;
    return [`${left} ${toSafeError(error).message}`];
  }
}

type Published = Assembled & { entry: ManifestTable };

const objectsAtOnce = 1024;

/** Splits the tables into batches that are published together. Each table comes with its position in `tables`. */
function batchesOf(tables: ManifestTable[]): [number, ManifestTable][][] {
  const batches: { tables: [number, ManifestTable][]; objects: number }[] = [];
  for (const [nth, table] of tables.entries()) {
    let batch = batches.at(-1);
    if (!batch || batch.objects >= objectsAtOnce) batches.push((batch = { tables: [], objects: 0 }));
    batch.tables.push([nth, table]);
    batch.objects += 1 + table.parts;
  }
  return batches.map((batch) => batch.tables);
}

async function writeIndexes({ id, store }: Run, tables: Published[]): Promise<void> {
  const assertVerified = (entry: ManifestTable, bytes: Buffer | undefined): void => {
    if (bytes && sha256Of(bytes) === entry.indexSha256) return;
    throw verificationError(
      `The index of ${tableLabel(entry)} is not the one that was verified. If another table's name differs from ` +
        'it only by case, use a destination that tells the two apart.',
    );
  };
  const indexes = tables.map(({ entry, index }) => {
    const bytes = toJson(index);
    assertVerified(entry, bytes);
    return { entry, key: snapshotKeys.index(id, entry), chunks: [bytes], sha256: entry.indexSha256 };
  });
  const won = await store.putAllIfAbsent(indexes);
  await pMap(
    indexes.filter((_, nth) => !won[nth]),
    async ({ entry, key }) => assertVerified(entry, await store.get(key)),
    { concurrency: storeConcurrency },
  );
}

/**
 * Copies or links the parts into the snapshot's folder. `published` lists what an earlier attempt has already copied.
 */
async function copyParts(run: Run, tables: Published[], published: Map<string, StoredObject>): Promise<void> {
  const { id, store } = run;
  const all = tables.flatMap(({ entry, index, parts }) =>
    parts.map((part) => ({
      index,
      part,
      from: run.layout.keyOfPart(index.schema, part),
      to: `${snapshotKeys.data(id, entry)}/${part.file}`,
    })),
  );
  const missing = all.filter(({ part, to }) => published.get(to)?.bytes !== part.bytes);
  const copies = new Map(zip(missing, await store.copyAll(missing)));
  const check = (one: (typeof all)[number]): Promise<unknown> =>
    usingPart(run, one.index, one.part, async () => {
      const { index, part, to } = one;
      const copy = copies.get(one);
      if (!copies.has(one)) return checkStoredHash(store, to, part);
      // S3 hashes the bytes as it copies them.
      if (copy) return checkChecksum(store, to, part, copy.sha256);
      throw verificationError(
        `The part ${part.file} of ${tableLabel(index.schema)} was removed after it was verified.`,
      );
    });
  await pMap(all, check, { concurrency: storeConcurrency });
}

/**
 * Writes each table's index, then the parts that the index names, and the manifest last. Returns the manifest, unless another
 * attempt has written one first.
 */
async function publishRun(run: Run, report: ReportTables): Promise<Manifest | undefined> {
  const { id, store } = run;
  const { tables: verified, ...findings } = await needReceipt(store, receipts.verified(id));
  const { finals, ...outcome } = await readOutcome(run);
  // In a local directory every part is linked again, because an earlier attempt may not have synced its links to disk.
  const published = store.tagsFollowBytes ? await listObjects(store, `${id}/data`) : new Map<string, StoredObject>();
  const copied: Pick<Published, 'entry' | 'parts'>[] = [];
  for (const batch of batchesOf(verified)) {
    const some = await pMap(
      batch,
      async ([nth, entry]) => {
        const final = finals[nth];
        if (!final) throw verificationError(`${tableLabel(entry)} was verified, but is not among the run's tables.`);
        return { entry, ...(await assemble(run, final)) };
      },
      { concurrency: 8 },
    );
    await writeIndexes(run, some);
    await copyParts(run, some, published);
    copied.push(...some.map(({ entry, parts }) => ({ entry, parts })));
    report({ tablesDone: copied.length, tables: verified.length });
  }
  const objects = await listObjects(store, `${id}/data`);
  const tables = copied.map(({ entry, parts }) => ({
    ...entry,
    partsTag: tagOfParts(objects, snapshotKeys.data(id, entry), parts),
  }));

  const manifest = manifestOf(run, { ...findings, tables }, outcome);
  // A prune that abandons the run stores that outcome, and deletes the start receipt before it deletes the outcome. So
  // either the outcome or the missing start receipt stops the run here.
  if (!(await fixOutcome(store, id, 'published'))) throw prunedError(id);
  await needReceipt(store, receipts.start(id));
  return (await store.putIfAbsent(snapshotKeys.manifest(id), toJson(manifest))) ? manifest : undefined;
}

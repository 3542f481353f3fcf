import pMap from 'p-map';
import { permanentError, toSafeError, verificationError } from '../../../contract/errors.ts';
import type { ReportTables, RunRef } from '../../../contract/jobs.ts';
import { namesInResult } from '../../../contract/limits.ts';
import { newestFormat, type Manifest, type ManifestTable } from '../../../contract/manifest.ts';
import { tableLabel } from '../../../contract/names.ts';
import type { SnapshotResult } from '../../../contract/results.ts';
import { rowsIn, sumOf } from '../../../contract/sums.ts';
import { addressOf, findEndpoint, isDefined } from '../../mysql/endpoint.ts';
import { checkStoredHash, listObjects, tagOfParts } from '../../repository/check-parts.ts';
import { fixVerdict } from '../../repository/claims.ts';
import { snapshotUrl } from '../../repository/find-snapshot.ts';
import { snapshotKeys, workKeys } from '../../repository/layout.ts';
import { encodingNotes, hasManifest, readManifest } from '../../repository/read-manifest.ts';
import { tablesReadWhole } from '../../repository/read-whole.ts';
import { usingPart } from '../../run/range-state.ts';
import { receipts, type RunPart } from '../../run/receipts.ts';
import { inRun, openRunStore, type Run, type Scope } from '../../run/run.ts';
import { fixBytes, needReceipt, sha256Of, toJson } from '../../store/receipts.ts';
import { storeConcurrency, type Store } from '../../store/store.ts';
import { assemble, readOutcome } from './table-index.ts';

/** Publishes a verified run, unless that is done, and then removes its work. */
export async function publish(
  ref: RunRef,
  scope: Scope,
  report: ReportTables,
): Promise<Omit<SnapshotResult, 'sourceRowsRead'>> {
  const store = await openRunStore(ref, scope);
  if (!(await hasManifest(store, ref.id))) await inRun(ref, scope, (run) => publishRun(run, report));
  const manifest = await readManifest(store, ref.id);
  if (!manifest) throw permanentError(`The manifest of ${store.url}/${ref.id} was removed as soon as it was written.`);
  const notes = [...manifest.notes, ...(await removeWork(store, ref.id))];

  const { id, kind, base, consistency, instant, tables, rows, bytes, checks, work } = manifest;
  const { views, triggers, routines, events = [] } = manifest.leftOut;
  const some = (names: string[]): string[] => names.slice(0, namesInResult);
  const source = typeof manifest.input.source === 'string' ? manifest.input.source : undefined;
  const server = isDefined('source', source) ? addressOf(findEndpoint('source', source)) : undefined;
  return {
    ...{ id, url: snapshotUrl(store, id), server, kind, base, consistency, instant, tables: tables.length },
    ...{ ranges: sumOf(tables, 'ranges'), rows, bytes, checks, work, notes },
    readWhole: tablesReadWhole(manifest).slice(0, namesInResult),
    leftOut: { views: some(views), triggers: some(triggers), routines: some(routines), events: some(events) },
  };
}

/** The snapshot is whole by now, so a failure is only a note. */
async function removeWork(store: Store, id: string): Promise<string[]> {
  try {
    await store.remove(workKeys.folder(id));
    return [];
  } catch (error) {
    const left = `The snapshot is whole, but ${store.url}/${workKeys.folder(id)} is left, and can be deleted.`;
    return [`${left} ${toSafeError(error).message}`];
  }
}

/** The index first, then the parts that it names, and the manifest last. */
async function publishRun(run: Run, report: ReportTables): Promise<void> {
  const { id, store, start } = run;
  const { checks, work, tables: verified } = await needReceipt(store, receipts.verified(id));
  const { leftOut, sealed, finals } = await readOutcome(run);
  const published = await listObjects(store, `${id}/data`);
  let tablesDone = 0;

  const publishTable = async (entry: ManifestTable, nth: number): Promise<[ManifestTable, RunPart[]]> => {
    const final = finals[nth];
    if (!final) throw verificationError(`${tableLabel(entry)} was verified, but is not among the run's tables.`);
    const { index, parts } = await assemble(run, final);
    const isVerified = (bytes: Buffer): boolean => sha256Of(bytes) === entry.indexSha256;
    const bytes = toJson(index);
    if (!isVerified(bytes) || !isVerified(await fixBytes(store, snapshotKeys.index(id, entry), bytes))) {
      throw verificationError(
        `The index of ${tableLabel(entry)} is not the one that was verified. If another table's name differs from ` +
          'it only by case, use a destination that tells the two apart.',
      );
    }
    const copy = (part: RunPart): Promise<void> =>
      usingPart(run, index, part, async (from) => {
        const key = `${snapshotKeys.data(id, entry)}/${part.file}`;
        if (published.get(key)?.bytes !== part.bytes && !(await store.copy(from, key))) {
          throw verificationError(`The part ${part.file} of ${tableLabel(entry)} was removed after it was verified.`);
        }
        // S3 hashes the bytes as it copies them.
        await checkStoredHash(store, key, part);
      });
    await pMap(parts, copy, { concurrency: storeConcurrency });
    report({ tablesDone: ++tablesDone, tables: verified.length });
    return [entry, parts];
  };
  const copied = await pMap(verified, publishTable, { concurrency: 8 });
  const objects = await listObjects(store, `${id}/data`);
  const tables = copied.map(([entry, parts]) => ({
    ...entry,
    partsTag: tagOfParts(objects, snapshotKeys.data(id, entry), parts),
  }));

  const consistency = tables.every((table) => table.consistency === 'point-in-time') ? 'point-in-time' : 'per-range';
  const manifest: Manifest = {
    ...{ formatVersion: start.requires ? newestFormat : 1, requires: start.requires },
    ...{ id, kind: start.base ? 'refresh' : 'snapshot', base: start.base, origin: start.origin },
    ...{ input: start.input, server: start.server, startedAt: start.startedAt, finishedAt: new Date().toISOString() },
    ...{ consistency, instant: sealed?.instant, checks, rows: rowsIn(tables), bytes: sumOf(tables, 'bytes'), work },
    ...{ notes: [...new Set([...start.notes, ...(sealed?.notes ?? []), ...encodingNotes(tables)])], leftOut, tables },
  };
  // A prune that abandons the run fixes its verdict first, and removes its start before its verdict.
  if (!(await fixVerdict(store, id, 'published'))) {
    throw permanentError(`The run ${id} was pruned as abandoned. Start a new one.`);
  }
  await needReceipt(store, receipts.start(id));
  await store.putIfAbsent(snapshotKeys.manifest(id), toJson(manifest));
}

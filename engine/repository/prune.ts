import { randomUUID } from 'node:crypto';
import { usageError } from '../../contract/errors.ts';
import type { PruneInput } from '../../contract/input.ts';
import { timeOfId } from '../../contract/names.ts';
import { ageOf } from '../../contract/settings.ts';
import { fixReceipt } from '../store/receipts.ts';
import type { Store } from '../store/store.ts';
import { holdsNone, listIds } from './find-snapshot.ts';
import { snapshotKeys, workKeys } from './layout.ts';
import { listSnapshots } from './list-snapshots.ts';
import { hasManifest } from './read-manifest.ts';

export interface Pruned {
  dryRun: boolean;
  removed: { id: string; status: 'complete' | 'unfinished' }[];
  kept: { id: string; reason: string }[];
}

/** Below a snapshot's id. Anything else there was put there by somebody else. */
const ownFile = /^(index\/[\w@-]+\/[\w@-]+\.json|data\/[\w@-]+\/[\w@-]+\/\d{5,}-\d{5,}-[0-9a-f]{16}\.parquet)$/;

async function removeFiles(store: Store, id: string): Promise<void> {
  const keys = (await store.list(id)).map(({ key }) => key);
  await store.delete(keys.filter((key) => ownFile.test(key.slice(id.length + 1))));
  await store.remove(workKeys.folder(id));
}

/** For each base, an unfinished refresh that needs it. */
async function readClaims(store: Store, ignored: string[]): Promise<Map<string, string>> {
  const claims = new Map<string, string>();
  for (const id of (await listIds(store, workKeys.root)).filter((id) => !ignored.includes(id))) {
    for (const { key } of await store.list(workKeys.claims(id))) {
      if (!(await hasManifest(store, id))) claims.set(key.slice(key.lastIndexOf('/') + 1), id);
    }
  }
  return claims;
}

const baseOf = (refresh: string | undefined): string | undefined =>
  refresh && `the base of the unfinished refresh ${refresh}`;

/** Returns why it stays, if it does. A refresh claims its base and then looks for this mark, so one sees the other. */
async function removeSnapshot(store: Store, id: string): Promise<string | undefined> {
  const mark = `${workKeys.pruning(id)}/${randomUUID()}`;
  await store.put(mark, [Buffer.from('\n')]);
  const reason = baseOf((await readClaims(store, [])).get(id));
  await store.delete([reason ? mark : snapshotKeys.manifest(id)]);
  if (!reason) await removeFiles(store, id);
  return reason;
}

/** Returns why it stays, if it does. Once this has fixed the run's fate, no worker that wakes up can publish it. */
async function abandon(store: Store, id: string): Promise<string | undefined> {
  const fate = await fixReceipt(store, workKeys.fate(id), 'abandoned');
  if (await hasManifest(store, id)) return store.remove(workKeys.folder(id)).then(() => 'it has just finished');
  if (fate !== 'abandoned') return 'it lacks only its manifest, which a resume writes';
  await store.delete([workKeys.start(id)]);
  await removeFiles(store, id);
  return undefined;
}

async function lastWrite(store: Store, id: string): Promise<number> {
  const objects = [...(await store.list(id)), ...(await store.list(workKeys.folder(id)))];
  return objects.reduce((latest, { writtenAt }) => Math.max(latest, writtenAt), Date.parse(timeOfId(id)));
}

/** Removes the snapshots that no rule keeps, and abandoned work if asked to. */
export async function prune(
  store: Store,
  { keep, keepWithin, abandoned, dryRun = false }: PruneInput,
): Promise<Pruned> {
  if (keep === undefined && keepWithin === undefined && abandoned === undefined) {
    throw usageError('Nothing says what to remove. Give --keep, --keep-within or --abandoned.');
  }
  const result: Pruned = { dryRun, removed: [], kept: [] };
  const record = (id: string, status: 'complete' | 'unfinished', reason: string | undefined): void =>
    void (reason ? result.kept.push({ id, reason }) : result.removed.push({ id, status }));
  const listed = await listSnapshots(store);
  // A mistyped path in a cron job would otherwise never prune, and never fail.
  if (listed.length === 0) throw usageError(holdsNone(store));
  const isAbandoned = async (id: string): Promise<boolean> =>
    abandoned !== undefined && Date.now() - (await lastWrite(store, id)) >= ageOf(abandoned);

  for (const { id, status } of listed) {
    if (status === 'unreadable') record(id, 'complete', 'its manifest cannot be read');
    if (status !== 'unfinished') continue;
    if (await isAbandoned(id)) record(id, status, dryRun ? undefined : await abandon(store, id));
    else
      record(
        id,
        status,
        abandoned === undefined ? 'unfinished, and --abandoned is not given' : 'unfinished, and written to lately',
      );
  }

  const claims = await readClaims(
    store,
    result.removed.map(({ id }) => id),
  );
  const complete = listed.filter(({ status }) => status === 'complete');
  for (const [place, { id, startedAt }] of complete.entries()) {
    const newer = complete.length - 1 - place;
    const reasons = [
      newer === 0 && 'the newest',
      keep === undefined && keepWithin === undefined && 'neither --keep nor --keep-within is given',
      newer < (keep ?? 0) && `among the newest ${keep}`,
      keepWithin !== undefined &&
        Date.now() - Date.parse(startedAt) < ageOf(keepWithin) &&
        `begun within ${keepWithin}`,
    ];
    const reason = reasons.find((one) => one !== false) ?? baseOf(claims.get(id));
    record(id, 'complete', reason ?? (dryRun ? undefined : await removeSnapshot(store, id)));
  }
  // What late attempts have left beside snapshots that are finished.
  for (const id of dryRun ? [] : await listIds(store, workKeys.root)) {
    if ((await isAbandoned(id)) && (await hasManifest(store, id))) await store.remove(workKeys.folder(id));
  }
  return result;
}

import { basename, dirname } from 'node:path';
import { RangesnapError } from '../../contract/errors.ts';
import type { Manifest } from '../../contract/manifest.ts';
import { idPattern } from '../../contract/names.ts';
import { normalizeDestination } from '../store/destination.ts';
import type { Store } from '../store/store.ts';
import { readManifest } from './read-manifest.ts';

export const snapshotUrl = (store: Store, id: string): string => `${store.url.replace(/\/$/, '')}/${id}`;

/** Splits `<destination>/<id>`. Anything else is a destination, and stands for its newest snapshot. */
export function splitSnapshot(text: string, base?: string): { destination: string; id?: string } {
  const url = normalizeDestination(text, base);
  return idPattern.test(basename(url)) ? { destination: dirname(url), id: basename(url) } : { destination: url };
}

/** The ids under a folder, newest first. */
export async function listIds(store: Store, folder: string): Promise<string[]> {
  return (await store.folders(folder))
    .filter((name) => idPattern.test(name))
    .sort()
    .reverse();
}

export function holdsNone({ url }: Store): string {
  const { destination, id } = splitSnapshot(url);
  return id
    ? `${url} is one snapshot. Give its destination, ${destination}.`
    : `${url} holds no snapshot. Check the path.`;
}

/** The snapshot with this id, or else the newest: the greatest id with a manifest. */
export async function findSnapshot(store: Store, wanted?: string): Promise<{ manifest: Manifest; url: string }> {
  for (const id of wanted ? [wanted] : await listIds(store, '')) {
    const manifest = await readManifest(store, id);
    if (manifest) return { manifest, url: snapshotUrl(store, id) };
  }
  if (!wanted) throw new NoSnapshot('usage', holdsNone(store));
  const missing = `${snapshotUrl(store, wanted)} has no manifest, so it is no snapshot`;
  throw new NoSnapshot('usage', `${missing}. rangesnap list shows what a destination holds.`);
}

export class NoSnapshot extends RangesnapError {}

import pMap from 'p-map';
import type { Manifest } from '../../contract/manifest.ts';
import { sha256Of, toJson } from '../store/receipts.ts';
import { storeConcurrency, type Store } from '../store/store.ts';
import { unlessDamaged } from './damage.ts';
import { findSnapshot } from './find-snapshot.ts';
import { readManifest } from './read-manifest.ts';

// A full snapshot can begin before a refresh and end after it. Its id is then the smaller, but it is the one that somebody
// asked for, perhaps to cure damage or to hide a column. So refreshes go on from it, and not from the greatest id.

/** The options that say which tables and columns a snapshot holds. */
const selecting = ['source', 'tables', 'exclude', 'excludeColumn'];
/** These count only where they are given, so that any other selection keeps its hash. */
const narrowing = ['schemaOnly', 'where', 'mask'];

/** Alike for the inputs that ask for the same tables and columns, with the same patterns in any order. */
export function selectionOf(input: Record<string, unknown>): string {
  const listOf = (field: string): unknown[] => [...new Set([input[field] ?? []].flat())].sort();
  const narrowed = narrowing.map(listOf);
  return sha256Of(toJson([...selecting.map(listOf), ...(narrowed.flat().length > 0 ? narrowed : [])])).slice(0, 12);
}

type Descent = Pick<Manifest, 'id' | 'base' | 'origin'>;

/** Of some snapshots, the one that a refresh goes on from: the last of those with the latest origin. */
export function nextBase(snapshots: Descent[]): { id: string; origin: string } | undefined {
  const origins = new Map<string, string>();
  let next: { id: string; origin: string } | undefined;
  for (const { id, base, origin: stored } of snapshots.toSorted((one, other) => (one.id < other.id ? -1 : 1))) {
    // The first release stored no origin.
    const origin = stored ?? (base ? (origins.get(base) ?? base) : id);
    origins.set(id, origin);
    if (!next || origin >= next.origin) next = { id, origin };
  }
  return next;
}

/** The base of the next refresh of a destination that is no mirror, with its origin set. `ids` are all that it has. */
export async function findBase(store: Store, ids: string[]): Promise<{ manifest: Manifest }> {
  const { manifest: newest } = await findSnapshot(store);
  const since = newest.origin ?? (newest.base ? '' : newest.id);
  const read = async (id: string): Promise<Descent[]> => {
    // A damaged one is no base. One of a newer format may be, and so stops the refresh.
    const manifest = await unlessDamaged(readManifest(store, id));
    return manifest ? [{ id, base: manifest.base, origin: manifest.origin }] : [];
  };
  const between = ids.filter((id) => id > since && id < newest.id);
  const others = (await pMap(between, read, { concurrency: storeConcurrency })).flat();
  const { id, origin } = nextBase([...others, newest]) ?? newest;
  return { manifest: { ...(id === newest.id ? newest : (await findSnapshot(store, id)).manifest), origin } };
}

import pMap from 'p-map';
import { RangesnapError } from '../../contract/errors.ts';
import type { Manifest } from '../../contract/manifest.ts';
import { timeOfId } from '../../contract/names.ts';
import type { ReadWhole } from '../../contract/results.ts';
import { storeConcurrency, type Store } from '../store/store.ts';
import { listIds, snapshotUrl } from './find-snapshot.ts';
import { workKeys } from './layout.ts';
import { selectionOf } from './lineage.ts';
import { readManifest } from './read-manifest.ts';
import { tablesReadWhole } from './read-whole.ts';

type Shown = 'kind' | 'base' | 'origin' | 'finishedAt' | 'consistency' | 'instant' | 'rows' | 'bytes' | 'work';

export type ListedSnapshot = { id: string; url: string; startedAt: string } & (
  | { status: 'unfinished' }
  | { status: 'unreadable'; problem: string }
  | ({ status: 'complete'; tables: number; staleTables: number; selection: string; readWhole: ReadWhole[] } & Pick<
      Manifest,
      Shown
    >)
);

/** A destination's snapshots and unfinished runs, oldest first. */
export async function listSnapshots(store: Store): Promise<ListedSnapshot[]> {
  const ids = [...new Set([...(await listIds(store, '')), ...(await listIds(store, workKeys.root))])].sort();
  const describe = async (id: string): Promise<ListedSnapshot[]> => {
    const known = { id, url: snapshotUrl(store, id), startedAt: timeOfId(id) };
    try {
      const manifest = await readManifest(store, id);
      if (manifest) {
        const { kind, base, origin, startedAt, finishedAt, consistency, instant, tables, rows, bytes, work } = manifest;
        const facts = { kind, base, origin, startedAt, finishedAt, consistency, instant, rows, bytes, work };
        const staleTables = tables.filter((table) => table.stale).length;
        return [
          {
            ...known,
            status: 'complete',
            tables: tables.length,
            staleTables,
            ...facts,
            selection: selectionOf(manifest.input),
            readWhole: tablesReadWhole(manifest),
          },
        ];
      }
      // Some S3 servers keep listing a folder that has been emptied.
      const hasWork = (await store.list(workKeys.folder(id))).length > 0 || (await store.list(id)).length > 0;
      return hasWork ? [{ ...known, status: 'unfinished' }] : [];
    } catch (error) {
      if (!(error instanceof RangesnapError) || error.kind === 'transient' || error.kind === 'usage') throw error;
      return [{ ...known, status: 'unreadable', problem: error.message }];
    }
  };
  return (await pMap(ids, describe, { concurrency: storeConcurrency })).flat();
}

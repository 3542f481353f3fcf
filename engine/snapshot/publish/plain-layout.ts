import pMap from 'p-map';
import type { ManifestTable } from '../../../contract/manifest.ts';
import { checkPart, isTagged, listObjects, tagOfParts, type Footer } from '../../repository/check-parts.ts';
import { snapshotKeys } from '../../repository/layout.ts';
import { usingPart } from '../../run/range-state.ts';
import { workFolders, type RunPart, type Verified } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { sha256Of, toJson } from '../../store/receipts.ts';
import { storeConcurrency } from '../../store/store.ts';
import type { Assembled, FinalTable } from './table-index.ts';

/** What a table's entry in the manifest says of its files. */
export type Stored = Pick<ManifestTable, 'indexSha256' | 'mirror'>;

/** The side of a run's verification that depends on the destination's layout. */
export interface Layout {
  /** The base's entry, if the table can be taken from there without a look at any of its files. */
  untouched(final: FinalTable): Promise<ManifestTable | undefined>;
  /** Checks a table's parts. `describe` is called if their rows are the right ones. */
  check(final: FinalTable, table: Assembled): Promise<{ footers: Footer[]; describe(): Promise<Stored> }>;
  finish(tables: ManifestTable[]): Promise<Verified['mirror']>;
}

/** Each snapshot has all of its files in a folder of its own, where publishing will put them. */
export async function plainLayout(run: Run): Promise<Layout> {
  const { id, store, start } = run;
  const folders = [workFolders.parts(id), ...(start.base ? [`${start.base}/data`] : [])];
  const objects = new Map(
    (await Promise.all(folders.map((folder) => listObjects(store, folder)))).flatMap((some) => [...some]),
  );
  return {
    untouched: () => Promise.resolve(undefined),
    async check({ begunAs }, { index, parts }) {
      const { schema } = index;
      const base = begunAs && 'base' in begunAs && begunAs.base.plainPages ? begunAs.base : undefined;
      // The refresh began by checking its base's parts, and these are still the objects that were published.
      const isAsBegun =
        start.base && base?.partsTag === tagOfParts(objects, snapshotKeys.data(start.base, schema), parts);
      const check = (part: RunPart): Promise<Footer> =>
        usingPart(run, index, part, async (key) => {
          const listed = objects.get(key);
          const isChecked = isTagged(store, listed, part) && (isAsBegun || listed?.tag === part.tag);
          const { rows, plainPages } = isChecked
            ? { rows: part.rows, plainPages: true }
            : await checkPart(store, key, listed?.bytes, part, schema);
          return { rows, plainPages };
        });
      const footers = await pMap(parts, check, { concurrency: storeConcurrency });
      return { footers, describe: () => Promise.resolve({ indexSha256: sha256Of(toJson(index)) }) };
    },
    finish: () => Promise.resolve(undefined),
  };
}

import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { verificationError } from '../../contract/errors.ts';
import type { Commit } from '../../contract/mirror-format.ts';
import { tableLabel } from '../../contract/names.ts';
import { countOf } from '../../contract/units.ts';
import type { ViewRecord } from '../../contract/views.ts';
import { readHead } from '../repository/commits.ts';
import { mirrorKeys } from '../repository/layout.ts';
import { MirrorTables } from '../repository/mirror-tables.ts';
import { partsOf, readManifest } from '../repository/read-manifest.ts';
import type { Store } from '../store/store.ts';
import { checkQuery } from './check-query.ts';
import { Duck, duckText } from './duck.ts';
import { findInputs, stageInputs } from './inputs.ts';
import { isProblem, staleIn, tableOfView } from './records.ts';
import { countDiffering, describeQuery, digestsOf, queryName, storedRowsOf } from './result.ts';

const memory = 512 * 2 ** 20;

/** Returns why the view was not compared, if it was not. */
async function compare(
  duck: Duck,
  mirror: MirrorTables,
  head: Commit,
  record: ViewRecord,
): Promise<string | undefined> {
  const view = record.definition;
  const manifest = head.snapshots.includes(record.reflects)
    ? await readManifest(mirror.store, record.reflects)
    : undefined;
  const { index } = await tableOfView(mirror, head, record);
  if (!manifest) return 'the snapshot that it reflects was pruned';
  if (record.isLoose) return 'a table of its keepStale has changed';
  if (!index || record.unlisted || (record.isUnproven && record.stale.length > 0)) return 'it is being built anew';

  const inputs = await findInputs(mirror, manifest, view, await checkQuery(duck, view));
  await stageInputs(duck, mirror, inputs, 'none');
  const columns = await describeQuery(duck, view);
  await stageInputs(duck, mirror, inputs, 'all');
  const whole = await digestsOf(duck, view, columns, storedRowsOf(view, columns, queryName));
  const files: string[] = [];
  for (const { file } of partsOf(index)) {
    files.push(join(duck.folder, file));
    await writeFile(join(duck.folder, file), (await mirror.store.get(`${mirrorKeys.data(record)}/${file}`)) ?? '');
  }
  const from = `read_parquet([${files.map(duckText).join(', ')}], hive_partitioning = false)`;
  const stored = files.length > 0 ? await digestsOf(duck, view, columns, storedRowsOf(view, columns, from)) : [];
  const stale = new Set(staleIn(record));
  const fresh = [...new Set([...whole, ...stored].map(([partition]) => partition))].filter((one) => !stale.has(one));
  const differing = countDiffering(fresh, whole, stored);
  if (differing === 0) return undefined;
  throw verificationError(
    `${countOf(differing, 'partition')} of it differed from the whole query's rows. Its partitionOf may be wrong, or its query may not always give the same rows.`,
  );
}

/** Compares each view's fresh partitions with its whole query, in the snapshot that it reflects. */
export async function verifyViews(store: Store): Promise<{ problems: string[]; notes: string[] }> {
  const [mirror, head] = [new MirrorTables(store), await readHead(store)];
  const [problems, notes]: [string[], string[]] = [[], []];
  for (const record of head?.views ?? []) {
    try {
      const why = head && (await Duck.use(memory, undefined, (duck) => compare(duck, mirror, head, record)));
      if (why) notes.push(`The view ${tableLabel(record)} was not compared with its query, because ${why}.`);
    } catch (error) {
      if (!isProblem(error)) throw error;
      problems.push(`The view ${tableLabel(record)}: ${error.message}`);
    }
  }
  return { problems, notes };
}

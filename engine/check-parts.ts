import pMap from 'p-map';
import { verificationError } from '../contract/errors.ts';
import type { Part, TableIndex } from '../contract/manifest.ts';
import { tableLabel } from '../contract/names.ts';
import { countOf } from '../contract/units.ts';
import { damagedPart, readFooter } from './parquet/footer.ts';
import { storeConcurrency, type Store } from './store/store.ts';
import { partsOf } from './table-index.ts';

/** The size of each object under a folder. */
export async function listSizes(store: Store, folder: string): Promise<Map<string, number>> {
  return new Map((await store.list(folder)).map(({ key, bytes }) => [key, bytes]));
}

/** Checks that each of a table's parts is in a folder with its size and its rows, and sums the rows of their footers. */
export async function checkParts(
  store: Store,
  folder: string,
  sizes: Map<string, number>,
  index: TableIndex,
): Promise<number> {
  const check = async (part: Part): Promise<number> => {
    const key = `${folder}/${part.file}`;
    const name = `${store.url}/${key} of ${tableLabel(index.schema)}`;
    const size = sizes.get(key);
    if (size === undefined) throw verificationError(`The part ${name} is missing.`);
    if (size !== part.bytes) throw damagedPart(name, `it has ${countOf(size, 'byte')}, not ${part.bytes}`);
    const footer = await readFooter(name, size, async (start, length) => {
      return (await store.get(key, { start, length })) ?? Buffer.alloc(0);
    });
    const rows = Number(footer.num_rows);
    if (rows !== part.rows) throw damagedPart(name, `its footer has ${countOf(rows, 'row')}, not ${part.rows}`);
    return rows;
  };
  return (await pMap(partsOf(index), check, { concurrency: storeConcurrency })).reduce((sum, rows) => sum + rows, 0);
}

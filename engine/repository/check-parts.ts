import { verificationError } from '../../contract/errors.ts';
import type { Part } from '../../contract/manifest.ts';
import { tableLabel, type TableName } from '../../contract/names.ts';
import { countOf } from '../../contract/units.ts';
import { damagedPart, hasDeltaPages, readFooter } from '../parquet/footer.ts';
import type { Store } from '../store/store.ts';

/** The size of each object under a folder. */
export async function listSizes(store: Store, folder: string): Promise<Map<string, number>> {
  return new Map((await store.list(folder)).map(({ key, bytes }) => [key, bytes]));
}

/** Checks that a part is there, with its size and its rows. Returns what its own footer says. */
export async function checkPart(
  store: Store,
  key: string,
  size: number | undefined,
  part: Part,
  table: TableName,
): Promise<{ rows: number; plainPages: boolean }> {
  const name = `${store.url}/${key} of ${tableLabel(table)}`;
  if (size === undefined) throw verificationError(`The part ${name} is missing.`);
  if (size !== part.bytes) throw damagedPart(name, `it has ${countOf(size, 'byte')}, not ${part.bytes}`);
  const read = async (start: number, length: number): Promise<Buffer> =>
    (await store.get(key, { start, length })) ?? Buffer.alloc(0);
  const footer = await readFooter(name, size, read);
  const rows = Number(footer.num_rows);
  if (rows !== part.rows) throw damagedPart(name, `its footer has ${countOf(rows, 'row')}, not ${part.rows}`);
  return { rows, plainPages: !footer.row_groups.some(hasDeltaPages) };
}

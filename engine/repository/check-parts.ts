import { verificationError } from '../../contract/errors.ts';
import type { Part } from '../../contract/manifest.ts';
import { tableLabel, type TableName } from '../../contract/names.ts';
import { countOf } from '../../contract/units.ts';
import { damagedPart, hasDeltaPages, readFooter } from '../parquet/footer.ts';
import { sha256Of, toJson } from '../store/receipts.ts';
import type { Store, StoredObject } from '../store/store.ts';

/** The objects under a folder, by key. */
export async function listObjects(store: Store, folder: string): Promise<Map<string, StoredObject>> {
  return new Map((await store.list(folder)).map((object) => [object.key, object]));
}

/** Changes if any of a table's parts is overwritten, and may if they are all moved to another store. */
export const tagOfParts = (objects: Map<string, StoredObject>, folder: string, parts: Part[]): string =>
  sha256Of(toJson(parts.map(({ file }) => objects.get(`${folder}/${file}`)?.tag))).slice(0, 32);

/** Holds a part to the store's own checksum of it. False if the store has none. */
export async function checkStoredHash(store: Store, key: string, part: Part): Promise<boolean> {
  const stored = await store.checksum?.(key);
  if (stored === undefined || stored === part.sha256) return stored !== undefined;
  throw damagedPart(`${store.url}/${key}`, "the store's SHA-256 of it is not the one in its index");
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

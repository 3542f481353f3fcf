import pMap from 'p-map';
import { verificationError } from '../../contract/errors.ts';
import type { ManifestTable, Part } from '../../contract/manifest.ts';
import { tableLabel, type TableName } from '../../contract/names.ts';
import { countOf } from '../../contract/units.ts';
import { damagedPart, hasDeltaPages, readFooter, type ReadBytes } from '../parquet/footer.ts';
import { sha256Of, toJson } from '../store/receipts.ts';
import { storeConcurrency, type Store, type StoredObject } from '../store/store.ts';

/** The objects under a folder, by key. */
export async function listObjects(store: Store, folder: string): Promise<Map<string, StoredObject>> {
  return new Map((await store.list(folder)).map((object) => [object.key, object]));
}

/** Changes if any of a table's parts is overwritten, and may if they are all moved to another store. */
export const tagOfParts = (objects: Map<string, StoredObject>, folder: string, parts: Part[]): string =>
  sha256Of(toJson(parts.map(({ file }) => objects.get(`${folder}/${file}`)?.tag))).slice(0, 32);

/** Whether a part is listed with its size, and with a tag that would change with its bytes. */
export const isTagged = (store: Store, listed: StoredObject | undefined, part: Part): boolean =>
  store.tagsFollowBytes === true && listed?.bytes === part.bytes && listed.tag !== '';

/** For a check that goes through a table's parts `storeConcurrency` at a time. At most four times as many run at once. */
export async function checkTables(
  tables: ManifestTable[],
  check: (table: ManifestTable) => Promise<void>,
): Promise<void> {
  const isSmall = ({ parts }: ManifestTable): boolean => parts <= 4;
  await pMap(
    tables.filter((table) => !isSmall(table)),
    check,
    { concurrency: 4 },
  );
  await pMap(tables.filter(isSmall), check, { concurrency: storeConcurrency });
}

/** Holds a part to a checksum that the store has taken of it. False if there is none. */
export function checkChecksum(store: Store, key: string, part: Part, stored: string | undefined): boolean {
  if (stored === undefined || stored === part.sha256) return stored !== undefined;
  throw damagedPart(`${store.url}/${key}`, "the store's SHA-256 of it is not the one in its index");
}

export const checkStoredHash = async (store: Store, key: string, part: Part): Promise<boolean> =>
  checkChecksum(store, key, part, await store.checksum?.(key));

/** What a part's own footer says. */
export interface Footer {
  rows: number;
  plainPages: boolean;
}

export async function checkFooter(name: string, part: Part, read: ReadBytes): Promise<Footer> {
  const footer = await readFooter(name, part.bytes, read);
  const rows = Number(footer.num_rows);
  if (rows !== part.rows) throw damagedPart(name, `its footer has ${countOf(rows, 'row')}, not ${part.rows}`);
  return { rows, plainPages: !footer.row_groups.some(hasDeltaPages) };
}

/** Checks that a part is there, with its size and its rows. */
export async function checkPart(
  store: Store,
  key: string,
  size: number | undefined,
  part: Part,
  table: TableName,
): Promise<Footer> {
  const name = `${store.url}/${key} of ${tableLabel(table)}`;
  if (size === undefined) throw verificationError(`The part ${name} is missing.`);
  if (size !== part.bytes) throw damagedPart(name, `it has ${countOf(size, 'byte')}, not ${part.bytes}`);
  return checkFooter(name, part, async (start, length) => (await store.get(key, { start, length })) ?? Buffer.alloc(0));
}

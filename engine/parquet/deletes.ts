import { posix } from 'node:path';
import type { ColumnSchema, Part } from '../../contract/manifest.ts';
import { batchBytes, ColumnBatch, type Column } from '../columns/batch.ts';
import type { Store } from '../store/store.ts';
import { damagedPart, storedRows } from './footer.ts';
import { PartReader } from './part-reader.ts';
import { PartWriter, type WrittenPart } from './part-writer.ts';
import { RowSet } from './row-set.ts';

// Iceberg's position delete files. Each names one part, since Polars panics on one that names several.

const columns: ColumnSchema[] = [
  { name: 'file_path', type: 'text', charset: 'utf8mb4', nullable: false, generated: false },
  { name: 'pos', type: 'bigint', nullable: false, generated: false },
];
/** The ids that Iceberg reserves for them. */
export const deleteFieldIds = { path: 2_147_483_546, position: 2_147_483_545 };

const readMemory = 16 * 2 ** 20;

/** `url` is the part's, as Iceberg's manifests spell it. */
export function writeDeletes(url: string, deleted: RowSet): WrittenPart {
  const [writer, batch] = [new PartWriter(columns), new ColumnBatch([0, 8])];
  const [paths, positions] = batch.columns as [Column, Column];
  const path = Buffer.from(url);
  const rowsAtOnce = Math.min(deleted.size, Math.ceil(batchBytes / path.length));
  for (const column of batch.columns) {
    column.reserveRows(rowsAtOnce);
    column.present.fill(1);
  }
  positions.reserveBytes(8 * rowsAtOnce);
  for (const row of deleted.within()) {
    paths.appendBytes(path);
    positions.view.setBigInt64(positions.size, BigInt(row), true);
    positions.grow(1);
    if (++batch.rows < rowsAtOnce) continue;
    writer.add(batch);
    batch.clear();
  }
  writer.add(batch);
  return writer.finish([deleteFieldIds.path, deleteFieldIds.position]);
}

/** The deleted rows of the part that has this key. */
export async function readDeletes(store: Store, key: string, part: Part): Promise<RowSet> {
  const deleted = new RowSet(storedRows(part));
  if (!part.deletes) return deleted;
  const own = posix.join(posix.dirname(key), part.deletes.file);
  const reader = await PartReader.open(store, own, { ...part.deletes, originals: 0 }, columns, readMemory);
  for (const group of reader.groupRows.keys()) {
    for await (const batch of reader.batches(group, [1])) {
      const [, { view }] = batch.columns as [Column, Column];
      for (let row = 0; row < batch.rows; row++) {
        const position = Number(view.getBigInt64(8 * row, true));
        if (position >= 0 && position < deleted.rows && deleted.add(position)) continue;
        throw damagedPart(`${store.url}/${own}`, 'it names a row twice, or one that its part lacks');
      }
    }
  }
  return deleted;
}

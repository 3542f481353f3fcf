import type { ColumnSchema, Part } from '../../contract/manifest.ts';
import { ColumnBatch } from '../columns/batch.ts';
import type { Store } from '../store/store.ts';
import { readDeletes } from './deletes.ts';
import { PartReader } from './part-reader.ts';
import type { RowSet } from './row-set.ts';
import type { StoredStatistics } from './statistics.ts';

/** Reads the rows that a part has in a snapshot, of either layout: those of its file, less the deleted ones. */
export class LiveRows {
  /** The rows in each row group. */
  readonly groupRows: number[];
  private kept?: ColumnBatch;

  private constructor(
    private readonly reader: PartReader,
    private readonly deleted: RowSet | undefined,
  ) {
    this.groupRows = reader.groupRows.map((rows, group) => {
      const first = deleted ? reader.firstRowOf(group) : 0;
      return rows - (deleted?.countWithin(first, first + rows) ?? 0);
    });
  }

  /** Checks the part's hash first. */
  static async open(store: Store, key: string, part: Part, columns: ColumnSchema[], memory: number): Promise<LiveRows> {
    const reader = await PartReader.open(store, key, part, columns, memory);
    return new LiveRows(reader, part.deletes && (await readDeletes(store, key, part)));
  }

  /** Fetches only what is read, and so cannot check the hash. */
  static async peek(store: Store, key: string, part: Part, columns: ColumnSchema[]): Promise<LiveRows> {
    const reader = await PartReader.peek(store, key, part, columns);
    return new LiveRows(reader, part.deletes && (await readDeletes(store, key, part)));
  }

  /** Of its deleted rows too. */
  statisticsOf(group: number): Promise<StoredStatistics[] | undefined> {
    return this.reader.statisticsOf(group);
  }

  /** Yields the same batch again and again, each time with the next rows: in all its columns, or `only` in some. */
  async *batches(group: number, only?: number[]): AsyncGenerator<ColumnBatch> {
    const { reader, deleted } = this;
    let first = reader.firstRowOf(group);
    for await (const batch of reader.batches(group, only)) {
      if (!deleted) {
        yield batch;
        continue;
      }
      const kept = (this.kept ??= new ColumnBatch(batch.columns.map(({ width }) => width)));
      kept.clear();
      kept.append(batch, (row) => deleted.has(first + row), only);
      first += batch.rows;
      if (kept.rows > 0) yield kept;
    }
  }
}

import type { ColumnSchema } from '../../contract/manifest.ts';
import { batchBytes, ColumnBatch } from '../columns/batch.ts';
import { typeOf } from '../columns/types.ts';
import { PartWriter, type WrittenPart } from './part-writer.ts';

const fileBytes = 32 * 2 ** 20;

/** Writes chosen rows of many batches as a series of Parquet files. */
export class FileSeries {
  files = 0;
  private readonly kept: ColumnBatch;
  private readonly columns: ColumnSchema[];
  private writer: PartWriter;

  /** `only` are the places of the columns to keep, in their order. */
  constructor(
    all: ColumnSchema[],
    private readonly store: (nth: number, file: WrittenPart) => Promise<void>,
    private readonly only = [...all.keys()],
  ) {
    this.kept = new ColumnBatch(all.map((column) => typeOf(column).width));
    this.columns = all.filter((_, place) => only.includes(place));
    this.writer = new PartWriter(this.columns);
  }

  async add(batch: ColumnBatch, isDropped: (row: number) => boolean): Promise<void> {
    this.kept.append(batch, isDropped, this.only);
    if (this.kept.bytes < batchBytes / 2) return;
    this.encode();
    if (this.writer.weight >= fileBytes) await this.finish();
  }

  /** With `evenIfEmpty`, it leaves at least one file. */
  async finish(evenIfEmpty = false): Promise<void> {
    this.encode();
    if (this.writer.rows === 0 && !(evenIfEmpty && this.files === 0)) return;
    await this.store(this.files++, this.writer.finish());
    this.writer = new PartWriter(this.columns);
  }

  private encode(): void {
    const { kept, only } = this;
    this.writer.add({ rows: kept.rows, columns: kept.columns.filter((_, place) => only.includes(place)) });
    kept.clear();
  }
}

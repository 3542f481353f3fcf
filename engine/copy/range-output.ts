import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import type { Key, Part, TableSchema } from '../../contract/manifest.ts';
import type { ColumnBatch } from '../columns/batch.ts';
import { PartWriter, type WrittenPart } from '../parquet/part-writer.ts';
import type { Run } from '../run.ts';
import { workKeys } from '../store/layout.ts';
import { fixReceipt } from '../store/receipts.ts';
import type { BatchSink } from './range-reader.ts';
import type { RangeReceipt, RangeState } from './range-receipts.ts';

/** Another attempt fixed this step first. */
export class LostRace extends Error {}

export interface RangePlace {
  schema: TableSchema;
  table: number;
  range: number;
}

/** One attempt's output for a range. It uploads one part while it fills the next, and holds no more than those two. */
export class RangeOutput implements BatchSink {
  /** In the range's parts so far, those of earlier attempts included. */
  rows: number;

  private readonly attempt = randomBytes(8).toString('hex');
  private writer: PartWriter;
  private lastKey?: Key;
  private step: number;
  private partCount: number;
  /** Uploaded, and in no receipt yet. */
  private unfixed: Part[] = [];
  private uploading: Promise<void> = Promise.resolve();
  private hasFailed = false;

  constructor(
    private readonly run: Run,
    private readonly place: RangePlace,
    state: RangeState,
    private readonly partBytes: number,
  ) {
    this.writer = new PartWriter(place.schema.columns);
    this.step = state.steps;
    this.partCount = state.parts.length;
    this.rows = state.parts.reduce((sum, part) => sum + part.rows, 0);
  }

  add(batch: ColumnBatch, lastKey: Key | undefined): Promise<void> | undefined {
    if (this.hasFailed) return this.uploading;
    this.writer.add(batch);
    this.rows += batch.rows;
    this.lastKey = lastKey;
    // In key order a part ends between two statements if it can, where waiting for the last upload holds no lock.
    return this.writer.weight >= this.partBytes * (lastKey ? 1.25 : 1) ? this.cut(false) : undefined;
  }

  async rest(): Promise<void> {
    if (this.hasFailed) await this.uploading;
    if (this.writer.weight >= this.partBytes) await this.cut(false);
  }

  async finish(): Promise<void> {
    await this.cut(true);
    await this.uploading;
  }

  /** Lets an upload under way end, so that a failed read does not cost that part too. */
  async settle(): Promise<void> {
    await this.uploading.catch(() => undefined);
  }

  private async cut(isLast: boolean): Promise<void> {
    // A table's first range always has a part, so that an empty table still has a file with its columns.
    const isNeeded = this.writer.rows > 0 || (this.place.range === 0 && this.partCount === 0);
    const written = isNeeded ? this.writer.finish() : undefined;
    const lastKey = isLast ? undefined : this.lastKey;
    this.writer = new PartWriter(this.place.schema.columns);
    await this.uploading;
    this.uploading = this.upload(written, isLast, lastKey);
    this.uploading.catch(() => (this.hasFailed = true));
  }

  private async upload(written: WrittenPart | undefined, isLast: boolean, lastKey: Key | undefined): Promise<void> {
    const { id, store } = this.run;
    const { table, range } = this.place;
    if (written) {
      const { chunks, ...facts } = written;
      const file = `${[range, this.partCount++].map((n) => String(n).padStart(5, '0')).join('-')}-${this.attempt}.parquet`;
      await store.put(`${workKeys.parts(id)}/${file}`, chunks, facts.sha256);
      this.unfixed.push({ file, ...facts });
    }
    if (!isLast && !lastKey) return;
    const parts = this.unfixed.splice(0);
    const key = workKeys.receipt(id, table, range, this.step++);
    const winner = await fixReceipt<RangeReceipt>(store, key, { parts, lastKey });
    if (!isDeepStrictEqual(winner.parts, parts)) throw new LostRace();
  }
}

import type { Job, JobProgress, JobResult } from '../../contract/jobs.ts';
import type { Part, TableSchema } from '../../contract/manifest.ts';
import { rowsIn } from '../../contract/sums.ts';
import { quoteTable } from '../mysql/sql.ts';
import { PartReader } from '../parquet/part-reader.ts';
import { snapshotKeys } from '../repository/layout.ts';
import { partsOf, readIndex } from '../repository/read-manifest.ts';
import { tableNumbersOf } from '../run/jobs.ts';
import { Loader } from './loader.ts';
import { restoreReceipts, type RestoredTable } from './receipts.ts';
import type { RestoreRun } from './restore-run.ts';
import { RowEncoder } from './row-encoder.ts';

/** The row group that stands for a whole part, or for a whole table that cannot roll back. */
const whole = -1;

/** Loads the parts of one job. Each row group commits together with its receipt, so none is ever loaded twice. */
export class JobLoad {
  readonly progress: JobProgress = { rows: 0, sourceRowsRead: 0 };

  constructor(
    private readonly run: RestoreRun,
    private readonly job: Job,
    private readonly memory: number,
  ) {}

  async load(): Promise<JobResult> {
    const { staging, store, ref } = this.run;
    const { partsPerJob } = await staging.need(restoreReceipts.jobs());
    const loader = await Loader.on(staging.session);
    const rows: number[] = [];
    for (const tableNumber of tableNumbersOf(this.job)) {
      const table = await staging.need(restoreReceipts.table(tableNumber));
      const tableIndex = await readIndex(store, ref.snapshotId, table.from);
      const all = [...partsOf(tableIndex).entries()];
      const parts = table.transactional ? all.slice(this.job.range * partsPerJob).slice(0, partsPerJob) : all;
      const load = new TableLoad(
        this.run,
        loader,
        { tableNumber, table, schema: tableIndex.schema },
        this.memory,
        this.progress,
      );
      await load.load(parts);
      rows.push(rowsIn(parts.map(([, part]) => part)));
    }
    return { rows, sourceRowsRead: this.progress.sourceRowsRead };
  }
}

class TableLoad {
  private readonly encoder: RowEncoder;

  constructor(
    private readonly run: RestoreRun,
    private readonly loader: Loader,
    private readonly subject: { tableNumber: number; table: RestoredTable; schema: TableSchema },
    private readonly memory: number,
    private readonly progress: JobProgress,
  ) {
    this.encoder = new RowEncoder(subject.schema.columns);
  }

  async load(parts: [number, Part][]): Promise<void> {
    const { table } = this.subject;
    if (table.transactional) {
      for (const [nth, part] of parts) await this.loadPart(nth, part);
    } else if (!(await this.loadedGroups(whole)).has(whole)) {
      // What a failed attempt wrote is still there.
      await this.run.staging.session.query(`DELETE FROM ${quoteTable(table.staged)}`);
      for (const [nth, part] of parts) await this.loadPart(nth, part);
      await this.noteLoaded(whole, whole);
    }
  }

  private async loadPart(nth: number, part: Part): Promise<void> {
    const { store, ref, staging } = this.run;
    const { table, schema } = this.subject;
    const loaded = await this.loadedGroups(nth);
    if (loaded.has(whole)) {
      this.progress.rows += part.rows;
      return;
    }
    const key = `${snapshotKeys.data(ref.snapshotId, table.from)}/${part.file}`;
    const reader = await PartReader.open(store, key, part, schema.columns, this.memory);
    const { groupRows } = reader;
    for (const [group, rows] of groupRows.entries()) {
      if (loaded.has(group)) {
        this.progress.rows += rows;
        continue;
      }
      if (table.transactional) await staging.session.query('START TRANSACTION');
      for await (const batch of reader.batches(group)) {
        await this.loader.load(table, this.encoder.encode(batch));
        this.progress.rows += batch.rows;
        this.progress.sourceRowsRead += batch.rows;
      }
      if (!table.transactional) continue;
      await this.noteLoaded(nth, group === groupRows.length - 1 ? whole : group);
      await staging.session.query('COMMIT');
    }
  }

  private async loadedGroups(part: number): Promise<Set<number>> {
    const { session, loaded } = this.run.staging;
    const rows = await session.query(
      `SELECT row_group FROM ${loaded} WHERE tbl = ${this.subject.tableNumber} AND part = ${part}`,
    );
    return new Set(rows.flat().map(Number));
  }

  private async noteLoaded(part: number, group: number): Promise<void> {
    const { session, loaded } = this.run.staging;
    await session.query(`INSERT INTO ${loaded} VALUES (${this.subject.tableNumber}, ${part}, ${group})`);
  }
}

import type { Job, JobProgress, JobResult } from '../../contract/jobs.ts';
import type { Part } from '../../contract/manifest.ts';
import { rowsIn } from '../../contract/sums.ts';
import { zip } from '../../contract/zip.ts';
import { CreateTable } from '../mysql/create-table.ts';
import { quoteTable } from '../mysql/sql.ts';
import { partsOf } from '../repository/read-manifest.ts';
import { tableNumbersOf } from '../run/jobs.ts';
import { Loaded, markedTables, whole } from './loaded.ts';
import { Loader, type LoadTarget } from './loader.ts';
import { filledRanges, openPart, openTable, ReadBack, type ComparedRange, type TableToLoad } from './read-back.ts';
import { restoreReceipts } from './receipts.ts';
import type { RestoreRun } from './restore-run.ts';
import { RowEncoder } from './row-encoder.ts';

/**
 * Loads the parts of one job. Each row group commits together with its receipt, so none is ever loaded twice. The job
 * that completes a range also reads it back, while the target still has its rows in the buffer pool.
 */
export class JobLoad {
  readonly progress: JobProgress = { rows: 0, sourceRowsRead: 0 };

  constructor(
    private readonly run: RestoreRun,
    private readonly job: Job,
    private readonly memory: number,
  ) {}

  async load(): Promise<JobResult> {
    const { staging } = this.run;
    const { partsPerJob } = await staging.need(restoreReceipts.jobs());
    const { input } = await staging.need(restoreReceipts.start());
    const loader = await Loader.on(staging.session);
    const rows: number[] = [];
    const tableNumbers = tableNumbersOf(this.job);
    const tables = await staging.needAll(tableNumbers.map((tableNumber) => restoreReceipts.table(tableNumber)));
    const marked = await markedTables(staging, tableNumbers);
    const compared: ComparedRange[] = [];
    for (const [tableNumber, table] of zip(tableNumbers, tables)) {
      const toLoad = await openTable(this.run, tableNumber, table);
      const all = [...partsOf(toLoad.index).entries()];
      const parts = table.transactional ? all.slice(this.job.range * partsPerJob).slice(0, partsPerJob) : all;
      const load = new TableLoad(this.run, loader, toLoad, this.memory, this.progress);
      const isUntouched = !marked.has(tableNumber);
      await load.load(parts, isUntouched);
      const needsComparison = input.compare !== 'count' || table.where || (await load.loaded.hasWarned());
      if (needsComparison) compared.push(...(await load.readBack(parts, isUntouched)));
      rows.push(rowsIn(parts.map(([, part]) => part)));
    }
    // If the job fails before this line, its retry or the verification compares these ranges again.
    await staging.writeAll(compared);
    return { rows, sourceRowsRead: this.progress.sourceRowsRead };
  }
}

class TableLoad {
  readonly loaded: Loaded;
  private readonly encoder: RowEncoder;
  private readonly target: LoadTarget;

  constructor(
    private readonly run: RestoreRun,
    private readonly loader: Loader,
    private readonly toLoad: TableToLoad,
    private readonly memory: number,
    private readonly progress: JobProgress,
  ) {
    const { columns, createTable } = toLoad.index.schema;
    const { isSequence, hasExpressions } = new CreateTable(createTable);
    this.loaded = new Loaded(run.staging, toLoad.tableNumber);
    this.encoder = new RowEncoder(columns);
    this.target = { ...toLoad.table, isSequence, hasExpressions };
  }

  /** `isUntouched` says that nothing of the table had been loaded when the job began, which saves looking for marks. */
  async load(parts: [number, Part][], isUntouched: boolean): Promise<void> {
    const { table } = this.toLoad;
    if (table.transactional) {
      for (const [nth, part] of parts) await this.loadPart(nth, part, isUntouched);
    } else if (!(await this.loaded.hasAll([whole]))) {
      // This table has no transactions, so the rows of a failed attempt must be deleted. A sequence's one row is
      // overwritten instead.
      if (!this.target.isSequence) await this.run.staging.session.query(`DELETE FROM ${quoteTable(table.staged)}`);
      for (const [nth, part] of parts) await this.loadPart(nth, part, isUntouched);
      await this.loaded.mark(whole, whole);
    }
  }

  /**
   * Compares the ranges of these parts with the snapshot. It skips a range if another job is still loading one of its
   * parts. Returns the comparisons that the caller has yet to store.
   */
  async readBack(parts: [number, Part][], isUntouched: boolean): Promise<ComparedRange[]> {
    const unstored: ComparedRange[] = [];
    const { index } = this.toLoad;
    const own = new Set(parts.map(([nth]) => nth));
    const readBack = new ReadBack(this.run, this.toLoad, this.memory);
    for (const range of filledRanges(index)) {
      const numbers = range.parts.map(([nth]) => nth);
      if (!numbers.some((nth) => own.has(nth))) continue;
      const isAllOwn = numbers.every((nth) => own.has(nth));
      if (isAllOwn && isUntouched) unstored.push(await readBack.compareRange(range));
      else if (isAllOwn || (await this.loaded.hasAll(numbers))) await readBack.range(range);
    }
    return unstored;
  }

  private async loadPart(nth: number, part: Part, isUntouched: boolean): Promise<void> {
    const { session } = this.run.staging;
    const { table } = this.toLoad;
    const loaded = isUntouched ? new Set<number>() : await this.loaded.groupsOf(nth);
    if (loaded.has(whole)) {
      this.progress.rows += part.rows;
      return;
    }
    const reader = await openPart(this.run, this.toLoad, part, this.memory);
    const { groupRows } = reader;
    for (const [group, rows] of groupRows.entries()) {
      if (loaded.has(group)) {
        this.progress.rows += rows;
        continue;
      }
      if (table.transactional) await session.query('START TRANSACTION');
      for await (const batch of reader.batches(group)) {
        const { hasWarned } = await this.loader.load(this.target, this.encoder.encode(batch));
        if (hasWarned) await this.loaded.markWarned(nth);
        this.progress.rows += batch.rows;
        this.progress.sourceRowsRead += batch.rows;
      }
      if (!table.transactional) continue;
      await this.loaded.mark(nth, group === groupRows.length - 1 ? whole : group);
      await session.query('COMMIT');
    }
  }
}

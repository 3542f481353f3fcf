import { RangesnapError, type ErrorKind } from '../../../contract/errors.ts';
import { shownFailures, TablesFailed, type Job, type JobProgress, type JobResult } from '../../../contract/jobs.ts';
import { tableLabel } from '../../../contract/names.ts';
import { isSealed } from '../../../contract/settings.ts';
import { rowsIn, sum } from '../../../contract/sums.ts';
import { metSchemaChange } from '../../mysql/schema.ts';
import { boundsOfRange, TableKey } from '../../mysql/table-key.ts';
import type { TablePlan } from '../../planner/plan-table.ts';
import { workKeys } from '../../repository/layout.ts';
import { RangeReader } from '../../rows/range-reader.ts';
import { Throttle } from '../../rows/throttle.ts';
import { partBytesFor } from '../../run/part-size.ts';
import { readRangeState, type RangeReceipt } from '../../run/range-state.ts';
import { readWork, type Run } from '../../run/run.ts';
import { fixReceipt } from '../../store/receipts.ts';
import { LostRace, RangeOutput } from './range-output.ts';

/** Copies the ranges of one job, going on from whatever their receipts have fixed. */
export class JobCopy {
  private readonly reader: RangeReader;
  private readonly partBytes: number;
  private readonly rows: number[] = [];
  private output?: RangeOutput;
  private waiting?: string;

  constructor(
    private readonly run: Run,
    private readonly job: Job,
    memory: number,
  ) {
    this.partBytes = partBytesFor(memory);
    const throttle = new Throttle(run.pace, run.signal, (reason) => (this.waiting = reason));
    this.reader = new RangeReader(run.server, throttle, this.partBytes / 4, run.signal);
  }

  get progress(): JobProgress {
    const rows = sum(this.rows) + (this.output?.rows ?? 0);
    return { rows, sourceRowsRead: this.reader.rowsRead, waiting: this.waiting };
  }

  async copy(): Promise<JobResult> {
    const failures: { offset: number; kind: ErrorKind; range: string; cause: string }[] = [];
    try {
      for (let table = this.job.firstTable; table < this.job.firstTable + this.job.tables; table++) {
        const plan = await readWork<TablePlan>(this.run, workKeys.plan(this.run.id, table));
        try {
          this.rows.push(await this.copyRange(table, plan));
        } catch (error) {
          // A table that fails for good does not stop the others that share its job.
          if (!(error instanceof RangesnapError) || error.kind === 'transient' || this.job.tables === 1) throw error;
          const range = tableLabel(plan.schema);
          failures.push({ offset: this.rows.length, kind: error.kind, range, cause: error.message });
          this.rows.push(0);
        }
      }
    } finally {
      await this.reader.close();
    }
    const result = { rows: this.rows, sourceRowsRead: this.reader.rowsRead };
    if (!failures[0]) return result;
    throw new TablesFailed(failures[0].kind, {
      ...result,
      failed: failures.map(({ offset }) => offset),
      failures: failures.slice(0, shownFailures).map(({ range, cause }) => ({ range, cause })),
    });
  }

  private async copyRange(table: number, plan: TablePlan): Promise<number> {
    const { range } = this.job;
    if (plan.ranges[range]!.carried) return 0;
    const key = new TableKey(plan.schema);
    for (;;) {
      const state = await readRangeState(this.run, table, range);
      if (state.done) return rowsIn(state.parts);
      const output = new RangeOutput(this.run, { schema: plan.schema, table, range }, state, this.partBytes);
      this.output = output;
      try {
        await this.reader.read(key, boundsOfRange(plan, range), state.lastKey, plan.rowBytes, output);
        await output.finish();
        return output.rows;
      } catch (error) {
        if (error instanceof LostRace) continue;
        await this.reader.close();
        if (!isSealed(this.run.start.input) || !(await metSchemaChange(error, plan.schema, this.run))) throw error;
        await this.abandon(table, output);
      } finally {
        await output.settle();
        this.output = undefined;
      }
    }
  }

  /** Ends a range whose table the seal will read whole, under its new schema. */
  private async abandon(table: number, output: RangeOutput): Promise<void> {
    const { run, job } = this;
    await output.settle();
    const { steps, done } = await readRangeState(run, table, job.range);
    const key = workKeys.receipt(run.id, table, job.range, steps);
    if (!done) await fixReceipt<RangeReceipt>(run.store, key, { parts: [], isAbandoned: true });
  }
}

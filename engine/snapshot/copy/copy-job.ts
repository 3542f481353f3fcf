import { RangesnapError } from '../../../contract/errors.ts';
import { TablesFailed, type Job, type JobProgress, type JobResult, type TableFailure } from '../../../contract/jobs.ts';
import { tableLabel } from '../../../contract/names.ts';
import { isSealed } from '../../../contract/settings.ts';
import { rowsIn, sum } from '../../../contract/sums.ts';
import { metSchemaChange } from '../../mysql/schema.ts';
import { boundsOfRange, TableKey } from '../../mysql/table-key.ts';
import { RangeReader } from '../../rows/range-reader.ts';
import { Throttle } from '../../rows/throttle.ts';
import { tableNumbersOf } from '../../run/jobs.ts';
import { partBytesFor } from '../../run/part-size.ts';
import { rangeOf, readRangeState } from '../../run/range-state.ts';
import { receipts, type TablePlan } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { fixReceipt, needReceipt } from '../../store/receipts.ts';
import { LostRace, RangeOutput } from './range-output.ts';
import { reencode } from './reencode.ts';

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
    return {
      rows,
      sourceRowsRead: this.reader.rowsRead,
      sourceBytesRead: this.reader.bytesRead,
      waiting: this.waiting,
    };
  }

  async copy(): Promise<JobResult> {
    const { run, job } = this;
    const failures: TableFailure[] = [];
    try {
      for (const [offset, tableNumber] of tableNumbersOf(job).entries()) {
        const plan = await needReceipt(run.store, receipts.plan(run.id, tableNumber));
        try {
          this.rows.push(await this.copyRange(tableNumber, plan));
        } catch (error) {
          // A table that fails for good does not stop the others that share its job.
          if (!(error instanceof RangesnapError) || error.kind === 'transient' || job.tables === 1) throw error;
          failures.push({ offset, range: tableLabel(plan.schema), error });
          this.rows.push(0);
        }
      }
    } finally {
      await this.reader.close();
    }
    const result = { rows: [...this.rows], sourceRowsRead: this.reader.rowsRead };
    const [first, ...others] = failures;
    if (first) throw new TablesFailed(result, [first, ...others]);
    return result;
  }

  private async copyRange(tableNumber: number, plan: TablePlan): Promise<number> {
    const { range } = this.job;
    const { carried, outdated } = rangeOf(plan, range);
    if (carried) return 0;
    const key = new TableKey(plan.schema);
    for (;;) {
      const state = await readRangeState(this.run, tableNumber, range);
      if (state.done) return rowsIn(state.parts);
      const output = new RangeOutput(this.run, { schema: plan.schema, tableNumber, range }, state, this.partBytes);
      this.output = output;
      try {
        if (outdated && state.steps === 0) await reencode(this.run, plan, outdated, 2 * this.partBytes, output);
        else await this.reader.read(key, boundsOfRange(plan, range), state.lastKey, plan.rowBytes, output);
        await output.finish();
        return output.rows;
      } catch (error) {
        if (error instanceof LostRace) continue;
        await this.reader.close();
        if (!isSealed(this.run.start.input) || !(await metSchemaChange(error, plan.schema, this.run))) throw error;
        await this.abandon(tableNumber, output);
      } finally {
        await output.settle();
        this.output = undefined;
      }
    }
  }

  /** Ends a range whose table the seal will read whole, under its new schema. */
  private async abandon(tableNumber: number, output: RangeOutput): Promise<void> {
    const { run, job } = this;
    await output.settle();
    const { steps, done } = await readRangeState(run, tableNumber, job.range);
    const receipt = receipts.rangeStep(run.id, tableNumber, job.range, steps);
    if (!done) await fixReceipt(run.store, receipt, { parts: [], isAbandoned: true });
  }
}

import type { Job, JobProgress, JobResult } from '../../../contract/jobs.ts';
import { rowsIn, sum } from '../../../contract/sums.ts';
import type { TablePlan } from '../../planner/plan-table.ts';
import { workKeys } from '../../repository/layout.ts';
import { readWork, type Run } from '../../run/run.ts';
import { fixReceipt, readReceipt } from '../../store/receipts.ts';
import type { Order, SealReceipt } from '../seal/sealed.ts';
import { RangePatch, type Patched } from './range-patch.ts';

/** Patches the ranges of one job. It needs the destination alone. */
export class JobPatch {
  private readonly rows: number[] = [];
  private partsRewritten = 0;

  constructor(
    private readonly run: Run,
    private readonly job: Job,
    private readonly memory: number,
  ) {}

  get progress(): JobProgress {
    const rows = sum(this.rows);
    return { rows, sourceRowsRead: 0, work: { partsRewritten: this.partsRewritten } };
  }

  async patch(): Promise<JobResult> {
    const { run, job } = this;
    const { attempt } = await readWork<SealReceipt>(run, workKeys.seal(run.id));
    for (let table = job.firstTable; table < job.firstTable + job.tables; table++) {
      // A job of small tables may span clean ones.
      const order = await readReceipt<Order>(run.store, workKeys.order(run.id, attempt, table, job.range));
      this.rows.push(order ? rowsIn((await this.patchRange(table, order)).parts) : 0);
    }
    return { rows: this.rows, sourceRowsRead: 0 };
  }

  private async patchRange(table: number, order: Order): Promise<Patched> {
    const { run, job } = this;
    const key = workKeys.patched(run.id, table, job.range);
    const earlier = await readReceipt<Patched>(run.store, key);
    if (earlier) return earlier;
    const plan = await readWork<TablePlan>(run, workKeys.plan(run.id, table));
    const patched = await new RangePatch(run, plan, job.range, this.memory).apply(table, order);
    this.partsRewritten += patched.partsRewritten;
    return fixReceipt(run.store, key, patched);
  }
}

import { isDeepStrictEqual } from 'node:util';
import type { Key, TableSchema } from '../../../contract/manifest.ts';
import { rowsIn } from '../../../contract/sums.ts';
import { workKeys } from '../../repository/layout.ts';
import { PartOutput } from '../../run/part-output.ts';
import type { RangeReceipt, RangeState } from '../../run/range-state.ts';
import type { Run } from '../../run/run.ts';
import { fixReceipt } from '../../store/receipts.ts';

/** Another attempt fixed this step first. */
export class LostRace extends Error {}

export interface RangePlace {
  schema: TableSchema;
  table: number;
  range: number;
}

/** A copy's output, which goes on from a range's receipts and adds one for each step. */
export class RangeOutput extends PartOutput {
  private readonly table: number;
  private step: number;

  constructor(run: Run, { schema, table, range }: RangePlace, state: RangeState, partBytes: number) {
    super(run, schema, range, partBytes);
    this.table = table;
    this.step = state.steps;
    this.partCount = state.parts.length;
    this.rows = rowsIn(state.parts);
  }

  protected override async onStep(lastKey: Key | undefined): Promise<void> {
    const parts = this.parts.splice(0);
    const key = workKeys.receipt(this.run.id, this.table, this.range, this.step++);
    const winner = await fixReceipt<RangeReceipt>(this.run.store, key, { parts, lastKey });
    if (!isDeepStrictEqual(winner.parts, parts)) throw new LostRace();
  }
}

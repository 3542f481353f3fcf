import pMap from 'p-map';
import { verificationError } from '../contract/errors.ts';
import type { Part, TableIndex } from '../contract/manifest.ts';
import { tableLabel } from '../contract/names.ts';
import { readRangeState } from './copy/range-receipts.ts';
import type { TablePlan } from './plan/plan-table.ts';
import type { Run } from './run.ts';
import { storeConcurrency } from './store/store.ts';

export const partsOf = (index: TableIndex): Part[] => index.ranges.flatMap((range) => range.parts);

/** A table's index, as its plan and its ranges' receipts fix it. */
export async function buildIndex(run: Run, table: number, { schema, ranges }: TablePlan): Promise<TableIndex> {
  const indexed = await pMap(
    ranges,
    async ({ from }, range) => {
      const { done, parts } = await readRangeState(run, table, range);
      if (done) return { from, parts };
      throw verificationError(`Range ${range + 1} of ${tableLabel(schema)} has no last receipt. Resume the run.`);
    },
    { concurrency: storeConcurrency },
  );
  return { schema, ranges: indexed };
}

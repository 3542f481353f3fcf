import pMap from 'p-map';
import { wordReason } from '../../../contract/reasons.ts';
import { rowsIn, sum } from '../../../contract/sums.ts';
import { readPlan } from '../../run/packing.ts';
import { receipts } from '../../run/receipts.ts';
import { recall, type Run } from '../../run/run.ts';
import { needReceipt } from '../../store/receipts.ts';
import { storeConcurrency } from '../../store/store.ts';
import type { FinalTable } from './table-index.ts';

/** What a run read from its source. */
export interface Reads {
  /** The rows that the copy jobs read, even if the seal later replaced those rows, plus the rows of the tables left to the seal as small. */
  rowsCopied: number;
  /** Why a refresh copied the whole table again, or the seal read the whole table. Undefined if neither happened. */
  whyWhole(table: FinalTable, ranges: number): string | undefined;
}

/**
 * `reportedRows` has the rows that the copy jobs wrote for each table. That includes rows that were only re-encoded
 * from the base, which are subtracted here.
 */
export async function tallyReads(run: Run, finals: FinalTable[], reportedRows: number[]): Promise<Reads> {
  const { tables } = await recall(run, receipts.inventory(run.id), needReceipt);
  const tallies = await pMap(
    tables,
    async ({ strategy }, tableNumber) => {
      const rows = reportedRows[tableNumber] ?? 0;
      if (strategy.kind !== 'reused' || rows === 0) return { rows, isReplanned: false };
      const { ranges } = await readPlan(run, tableNumber);
      return {
        rows: Math.max(0, rows - rowsIn(ranges.flatMap(({ outdated = [] }) => outdated))),
        isReplanned: ranges.every(({ reused, outdated, audited }) => !reused && !outdated && !audited),
      };
    },
    { concurrency: storeConcurrency },
  );
  return {
    rowsCopied: rowsIn(tallies) + sum(finals.map(({ isSmall, count = 0 }) => (isSmall ? count : 0))),
    whyWhole({ tableNumber = -1, initialStrategy, reason, reread, isSmall }, ranges) {
      if (reason === undefined || isSmall || initialStrategy?.kind === 'stale') return undefined;
      if (reason) return wordReason(reason);
      if (reread.size === ranges) return wordReason({ code: 'mostlyDirty' });
      return tallies[tableNumber]?.isReplanned ? wordReason({ code: 'replanned' }) : undefined;
    },
  };
}

import pMap from 'p-map';
import type { LeftOut, TableIndex } from '../../../contract/manifest.ts';
import { isSealed } from '../../../contract/settings.ts';
import { rowsIn } from '../../../contract/sums.ts';
import type { TablePlan } from '../../planner/plan-table.ts';
import { workKeys } from '../../repository/layout.ts';
import { copiedParts, type PlacedPart } from '../../run/range-state.ts';
import { readWork, type Run, type RunTable, type RunTables } from '../../run/run.ts';
import { storeConcurrency } from '../../store/store.ts';
import type { Patched } from '../patch/range-patch.ts';
import { leftToSeal } from '../probe/carry-over.ts';
import { readSealed, type Sealed, type SealedTable } from '../seal/sealed.ts';

/** A table of the snapshot, and how the run began with it. */
export interface FinalTable extends SealedTable {
  begun?: RunTable;
}

/** A run whose jobs are all done. Without a seal, its tables are those that it began with. */
export async function readOutcome(run: Run): Promise<{ finals: FinalTable[]; leftOut: LeftOut; sealed?: Sealed }> {
  const { tables, leftOut } = await readWork<RunTables>(run, workKeys.tables(run.id));
  const sealed = isSealed(run.start.input) ? await readSealed(run) : undefined;
  const finals = sealed?.tables ?? tables.map(({ schema }, place) => ({ place, schema, reread: {}, patched: [] }));
  return {
    finals: finals.map((final) => ({ ...final, begun: tables[final.place ?? -1] })),
    leftOut: sealed?.leftOut ?? leftOut,
    sealed,
  };
}

export interface Assembled {
  index: TableIndex;
  parts: PlacedPart[];
  /** What the receipts say that the parts hold. */
  rows: number;
  /** What the copy's child workflows must have reported. Unset if the seal has replaced all that they copied. */
  copiedRows?: number;
  partsRewritten: number;
}

/** A table's index, as its plan, its ranges' receipts, the seal and the patches fix it. */
export async function assemble(run: Run, { place, schema, reread, patched, begun }: FinalTable): Promise<Assembled> {
  const plan = place === undefined ? leftToSeal(schema) : await readWork<TablePlan>(run, workKeys.plan(run.id, place));
  const isReplaced = Object.keys(reread).length === plan.ranges.length;
  const sums = { rows: 0, copiedRows: 0, partsRewritten: 0 };
  const finalParts = async (range: number): Promise<PlacedPart[]> => {
    const copied = isReplaced ? [] : await copiedParts(run, place!, plan, range);
    const patch = patched.includes(range)
      ? await readWork<Patched>(run, workKeys.patched(run.id, place!, range))
      : undefined;
    const parts = reread[range] ?? patch?.parts ?? copied;
    sums.rows += patch?.rows ?? rowsIn(parts);
    sums.copiedRows += plan.ranges[range]!.carried ? 0 : rowsIn(copied);
    sums.partsRewritten += patch?.partsRewritten ?? 0;
    return parts;
  };
  const byRange = await pMap(plan.ranges.keys(), finalParts, { concurrency: storeConcurrency });
  const ranges = byRange.map((parts, range) => ({
    from: plan.ranges[range]!.from,
    parts: parts.map(({ file, rows, bytes, sha256, originals }) => ({ file, rows, bytes, sha256, originals })),
  }));
  const index = { schema: begun?.isStale ? plan.schema : schema, ranges };
  return { index, parts: byRange.flat(), ...sums, copiedRows: isReplaced ? undefined : sums.copiedRows };
}

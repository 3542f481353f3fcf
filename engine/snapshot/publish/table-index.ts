import pMap from 'p-map';
import { storedPart, type Key, type Manifest, type TableIndex } from '../../../contract/manifest.ts';
import { isSealed } from '../../../contract/settings.ts';
import { rowsIn, sum, sumOf } from '../../../contract/sums.ts';
import { readPlan } from '../../run/packing.ts';
import { copiedParts } from '../../run/range-state.ts';
import { receipts, type RunPart, type Sealed, type TablePlan } from '../../run/receipts.ts';
import { recall, type Run } from '../../run/run.ts';
import type { SealedTable } from '../../run/stored-tables.ts';
import type { Strategy } from '../../run/strategy.ts';
import { needReceipt } from '../../store/receipts.ts';
import { storeConcurrency } from '../../store/store.ts';
import { leftToSeal } from '../probe/reuse-ranges.ts';
import { readSealed } from '../seal/sealed.ts';

/** A table of the snapshot. */
export interface FinalTable extends SealedTable {
  /** The table's strategy when the run began. Unset if the table has no plan. */
  initialStrategy?: Strategy;
}

/** What the databases hold besides tables. */
export type SchemaObjects = Pick<Manifest, 'leftOut' | 'objects'>;

/**
 * Reads the final tables and schema objects of a run whose jobs are all done. Without a seal, they are those that the
 * run began with.
 */
export async function readOutcome(run: Run): Promise<SchemaObjects & { finals: FinalTable[]; sealed?: Sealed }> {
  const inventory = await recall(run, receipts.inventory(run.id), needReceipt);
  const { tables } = inventory;
  const sealed = isSealed(run.start.input) ? await readSealed(run) : undefined;

  const finals: SealedTable[] =
    sealed?.tables ??
    tables.map(({ schema }, tableNumber) => ({ tableNumber, schema, reread: new Map(), patched: [] }));
  return {
    finals: finals.map((final) => ({ ...final, initialStrategy: tables[final.tableNumber ?? -1]?.strategy })),
    leftOut: (sealed ?? inventory).leftOut,
    objects: (sealed ?? inventory).objects,
    sealed,
  };
}

export interface Assembled {
  index: TableIndex;
  parts: RunPart[];
  /** The rows that the parts hold according to the receipts. */
  rows: number;
  /** The rows that the copy jobs must have reported. Unset if the seal has replaced everything that they copied. */
  copiedRows?: number;
  partsRewritten: number;
  /**
   * The rows that changed without a trace in the binary log. Set only if an audit has compared all of the table's
   * ranges.
   */
  unlogged?: number;
}

type FinalRange = Omit<Assembled, 'index'> & { from?: Key; copiedRows: number };

/** Builds a table's index from its plan, its ranges' receipts, the seal's result and the patches. */
export async function assemble(
  run: Run,
  { tableNumber, schema, reread, patched, initialStrategy, ranges: unplanned }: FinalTable,
): Promise<Assembled> {
  const { id, store } = run;
  const plan = tableNumber === undefined ? leftToSeal(schema, unplanned) : await readPlan(run, tableNumber);
  const isReplaced = reread.size === plan.ranges.length;
  const finalRange = async ({ from, reused }: TablePlan['ranges'][number], range: number): Promise<FinalRange> => {
    const hasReceipts = tableNumber !== undefined && !isReplaced;
    const copied = hasReceipts ? await copiedParts(run, tableNumber, plan, range) : [];
    const patch =
      hasReceipts && patched.includes(range)
        ? await needReceipt(store, receipts.patched(id, tableNumber, range))
        : undefined;
    const parts = reread.get(range) ?? patch?.parts ?? copied;
    return {
      from,
      parts,
      rows: patch?.rows ?? rowsIn(parts),
      copiedRows: reused ? 0 : rowsIn(copied),
      partsRewritten: patch?.partsRewritten ?? 0,
      unlogged: patch?.unlogged,
    };
  };
  const finals = await pMap(plan.ranges, finalRange, { concurrency: storeConcurrency });
  const ranges = finals.map(({ from, parts }) => ({
    from,
    parts: parts.map((part) => storedPart.parse(part)),
  }));
  return {
    index: { schema: initialStrategy?.kind === 'stale' ? plan.schema : schema, ranges },
    parts: finals.flatMap(({ parts }) => parts),
    rows: rowsIn(finals),
    partsRewritten: sumOf(finals, 'partsRewritten'),
    unlogged: finals.some(({ unlogged }) => unlogged === undefined)
      ? undefined
      : sum(finals.map(({ unlogged = 0 }) => unlogged)),
    copiedRows: isReplaced ? undefined : sumOf(finals, 'copiedRows'),
  };
}

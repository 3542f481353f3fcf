import { verificationError } from '../../contract/errors.ts';
import type { Key, Part } from '../../contract/manifest.ts';
import { tableLabel } from '../../contract/names.ts';
import type { TablePlan } from '../planner/plan-table.ts';
import { snapshotKeys, workKeys } from '../repository/layout.ts';
import { readReceipt } from '../store/receipts.ts';
import type { Run } from './run.ts';

/** Fixes one step of a range: one part if the range is read in key order, else all of one attempt's parts. */
export interface RangeReceipt {
  parts: Part[];
  /** Where the next step goes on from; unset in the range's last receipt. */
  lastKey?: Key;
  /** The table's schema changed, so the seal must read it whole. */
  isAbandoned?: boolean;
}

export interface RangeState {
  /** How many receipts there are. */
  steps: number;
  parts: Part[];
  lastKey?: Key;
  done: boolean;
  isAbandoned?: boolean;
}

/** Follows a range's receipts as far as they go. */
export async function readRangeState(run: Run, table: number, range: number): Promise<RangeState> {
  const state: RangeState = { steps: 0, parts: [], done: false };
  for (; !state.done; state.steps++) {
    const receipt = await readReceipt<RangeReceipt>(run.store, workKeys.receipt(run.id, table, range, state.steps));
    if (!receipt) break;
    state.parts.push(...receipt.parts);
    state.lastKey = receipt.lastKey;
    state.done = !receipt.lastKey;
    state.isAbandoned = receipt.isAbandoned;
  }
  return state;
}

/** A part, and where it lies until it is published. */
export interface PlacedPart extends Part {
  /** In the base's own folder, not under `_work/`. */
  isCarried?: boolean;
}

export const keyOfPart = ({ id, start }: Run, { schema }: Pick<TablePlan, 'schema'>, part: PlacedPart): string =>
  `${part.isCarried ? snapshotKeys.data(start.base!, schema) : workKeys.parts(id)}/${part.file}`;

/** A range's parts as they stand before the seal. */
export async function copiedParts(run: Run, table: number, plan: TablePlan, range: number): Promise<PlacedPart[]> {
  const { carried } = plan.ranges[range]!;
  if (carried) return carried.map((part) => ({ ...part, isCarried: true }));
  const { done, parts, isAbandoned } = await readRangeState(run, table, range);
  const name = `Range ${range + 1} of ${tableLabel(plan.schema)}`;
  if (isAbandoned) throw verificationError(`${name} met a change of schema that the log lacks. Start a new run.`);
  if (!done) throw verificationError(`${name} has no last receipt. Resume the run.`);
  return parts;
}

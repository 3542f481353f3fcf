import type { Key, Part } from '../../contract/manifest.ts';
import type { Run } from '../run.ts';
import { workKeys } from '../store/layout.ts';
import { readReceipt } from '../store/receipts.ts';

/** Fixes one step of a range: one part if the range is read in key order, else all of one attempt's parts. */
export interface RangeReceipt {
  parts: Part[];
  /** Where the next step goes on from; unset in the range's last receipt. */
  lastKey?: Key;
}

export interface RangeState {
  /** How many receipts there are. */
  steps: number;
  parts: Part[];
  lastKey?: Key;
  done: boolean;
}

export const rowsIn = (parts: { rows: number }[]): number => parts.reduce((sum, part) => sum + part.rows, 0);

/** Follows a range's receipts as far as they go. */
export async function readRangeState(run: Run, table: number, range: number): Promise<RangeState> {
  const state: RangeState = { steps: 0, parts: [], done: false };
  for (; !state.done; state.steps++) {
    const receipt = await readReceipt<RangeReceipt>(run.store, workKeys.receipt(run.id, table, range, state.steps));
    if (!receipt) break;
    state.parts.push(...receipt.parts);
    state.lastKey = receipt.lastKey;
    state.done = !receipt.lastKey;
  }
  return state;
}

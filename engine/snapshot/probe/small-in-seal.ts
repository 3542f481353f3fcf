import { nameKey } from '../../../contract/names.ts';
import { sumOf } from '../../../contract/sums.ts';
import type { Inventory, TablePlan } from '../../run/receipts.ts';
import { leftToSeal } from './reuse-ranges.ts';

// Copying a very small table, and then patching and counting it in the seal, costs more than reading it once in the seal. That
// keeps the seal's read view open for longer, so both the size and the number of such tables are limited.

export const smallInSeal = {
  /** With fewer tables under 1 MB than this, the saving is too little to be worth a longer seal. */
  leastTables: 500,
  mostTables: 5000,
  mostBytes: 16 * 2 ** 10,
};

/** Returns a test for whether a table, given by its number, is left to the seal if it proves to be small enough. */
export function mayBeLeftToSeal({ start, tables, cascades, ignoreCase }: Inventory): (tableNumber: number) => boolean {
  const isWorthwhile = !start.base && tables.length - start.firstSmallTable >= smallInSeal.leastTables;
  // The search for rows that a cascade has changed reads the child tables' copied parts.
  const children = new Set(cascades.map(({ child }) => nameKey(child, ignoreCase)));
  return (tableNumber) => {
    const table = tables[tableNumber];
    // The tables come largest first, so the last ones are the smallest.
    if (!isWorthwhile || !table || tableNumber < tables.length - smallInSeal.mostTables) return false;
    const { strategy, schema } = table;
    // A copied table without a floor belongs to a per-range run, which has no seal.
    return strategy.kind === 'copied' && strategy.floor !== undefined && !children.has(nameKey(schema, ignoreCase));
  };
}

/** Turns a measured table's plan into one that leaves it to the seal, unless the table is too large for that. */
export const leaveToSealIfSmall = (plan: TablePlan): TablePlan =>
  sumOf(plan.ranges, 'estimatedRows') * plan.rowBytes <= smallInSeal.mostBytes
    ? { ...leftToSeal(plan.schema), isSmallInSeal: true }
    : plan;

import { givingWay } from './give-way.ts';
import { whereKept } from './row-filter.ts';
import type { Session } from './session.ts';
import { quoteTable } from './sql.ts';
import type { Bounds, TableKey } from './table-key.ts';

/** COUNT(*) of a range. The whole table is counted with no condition and no hint, independently of how it was read. */
export async function countRows(session: Session, key: TableKey, bounds: Bounds = {}): Promise<number> {
  const rows =
    bounds.from || bounds.to ? key.wherever(key.within(bounds)) : quoteTable(key.table) + whereKept(key.table);
  return Number(await givingWay(session, [key.table], () => session.value(`SELECT COUNT(*) FROM ${rows}`)));
}

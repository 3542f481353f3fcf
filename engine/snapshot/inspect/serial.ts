import { usageError } from '../../../contract/errors.ts';
import { someOf, tableLabel, type TableName } from '../../../contract/names.ts';
import { formatSize } from '../../../contract/units.ts';
import { bytesOfTables, type Table } from '../../mysql/schema.ts';
import type { RunTable } from '../../run/run.ts';

const maxNotes = 10;

export interface Because {
  name: TableName;
  reason: string;
}

/** One sentence for each reason, with its tables. */
export function notesByReason(what: string, tables: Because[]): string[] {
  const byReason = new Map<string, string[]>();
  for (const { name, reason } of tables) {
    if (!byReason.has(reason)) byReason.set(reason, []);
    byReason.get(reason)!.push(tableLabel(name));
  }
  // A reason may end in a statement to run, which a full stop would spoil.
  const sentence = ([reason, names]: [string, string[]]): string =>
    `${someOf(names, 5)}: ${what}, because ${reason}${reason.endsWith(';') ? '' : '.'}`;
  return [...byReason].slice(0, maxNotes).map(sentence);
}

export const knownSerial = (tables: RunTable[]): { table: Table; reason: string }[] =>
  tables.flatMap((table) => (table.serial ? { table, reason: table.serial } : []));

/** Says which tables the seal reads whole, on its one connection, and refuses if they are too large for that. */
export function serialNotes(tables: { table: Table; reason: string }[], limit: number): string[] {
  const largestFirst = tables.toSorted((one, other) => other.table.statistics.bytes - one.table.statistics.bytes);
  const because = largestFirst.map(({ table, reason }) => ({ name: table.schema, reason }));
  const notes = notesByReason('read serially inside the seal', because);
  const bytes = bytesOfTables(tables.map(({ table }) => table));
  if (bytes <= limit) return notes;
  throw usageError(
    `${formatSize(bytes)} would be read in one transaction, and --max-serial-size is ${formatSize(limit)}. ` +
      `${notes.slice(0, 2).join(' ')} Remove that cause and start anew, raise --max-serial-size, exclude those tables, ` +
      'or use --consistency per-range on tables that nobody writes.',
  );
}

/** Any other engine changes inside a transaction. */
export function assertTransactional(tables: Table[]): void {
  const others = tables.filter(({ schema }) => schema.engine !== 'InnoDB');
  if (others.length === 0) return;
  const names = others.map(({ schema }) => `${tableLabel(schema)} (${schema.engine})`);
  throw usageError(
    `Only InnoDB tables can be read at one instant, and not ${someOf(names)}. Convert or exclude those, or use ` +
      '--consistency per-range.',
  );
}

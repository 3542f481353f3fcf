import { nameKey, someOf, tableLabel, type TableName } from '../../../contract/names.ts';
import { tablesInCopy, tablesInSeal } from '../../changes/checkpoint.ts';
import { Follower } from '../../changes/follower.ts';
import { assertObjectsStillVisible } from '../../mysql/lost-objects.ts';
import { unreadNotes } from '../../mysql/objects.ts';
import { isSameDefinition, largestFirst, showCreateTable, type Table } from '../../mysql/schema.ts';
import type { Session } from '../../mysql/session.ts';
import { isSurelyReused } from '../../run/packing.ts';
import type { Inventory } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { strategyNotes, type TableWithStrategy } from '../../run/strategy.ts';
import { isSameJson } from '../../store/receipts.ts';
import { assertNoCopies, findSuspects, refuseSuspects } from '../inspect/exclusions.ts';
import { newTablesWithHiddenRows, shadowsOfHiddenRows } from '../inspect/hidden-rows.ts';
import { assertSealable, isNonTransactional } from '../inspect/serial.ts';
import { describeSelected } from '../inspect/source-tables.ts';
import { assertMaskedAlike } from '../inspect/table-filters.ts';
import { schemaChangedError, type ReadView } from './read-view.ts';
import { OutdatedInventory } from './trusted-inventory.ts';

/** A table as it is defined in the seal's read view. */
export interface TableInSeal extends RunTable {
  /** The table's number in the inventory, which identifies its plan. Unset if the table is new or was redefined. */
  tableNumber?: number;
}

export type PlannedTable = TableInSeal & { tableNumber: number };

export interface ResolvedTables {
  /** The tables, largest first. */
  tables: TableInSeal[];
  notes: string[];
}

const shapeOf = ({ schema: { columns, key } }: Table): unknown => ({ columns, key });

/** Returns a note on the tables that were meant to be read on several connections, but had to be read on one. */
function serialNotes(tables: TableInSeal[], readView: ReadView): string[] {
  const left = tables.filter(({ schema, strategy }) => strategy.kind === 'readInSeal' && readView.isContested(schema));
  if (left.length === 0) return [];
  const names = someOf(
    left.map(({ schema }) => tableLabel(schema)),
    5,
  );
  return [
    `${names}: read on one connection instead of several, because writes may have been under way when the read began.`,
  ];
}

/** Whether the run reads no row of a table: it is kept stale, or the binary log shows no write or DDL for it. */
async function isUnread(run: Run, follower: Follower, { strategy, tableNumber }: PlannedTable): Promise<boolean> {
  if (strategy.kind === 'stale') return true;
  return (
    strategy.kind === 'reused' && !follower.mayHaveDirtyKeys(tableNumber) && (await isSurelyReused(run, tableNumber))
  );
}

interface TableLookup {
  name: TableName;
  /** The inventory's table of that name, if there is one. */
  known?: PlannedTable;
  reader: Session;
  ignoreCase: boolean;
}

/** The table with its latest CREATE TABLE statement, which may differ in the AUTO_INCREMENT counter. */
const withCreateTable = (table: PlannedTable, createTable: string): PlannedTable =>
  createTable === table.schema.createTable ? table : { ...table, schema: { ...table.schema, createTable } };

/** Gives one table its final definition and strategy. A new or redefined table is read in full by the seal. */
async function resolveTable(
  run: Run,
  follower: Follower,
  { name, known, reader, ignoreCase }: TableLookup,
): Promise<TableInSeal> {
  if (known && (await isUnread(run, follower, known))) return known;
  const createTable = await showCreateTable(reader, name);
  const unchanged =
    known && isSameDefinition(createTable, known.schema.createTable) ? withCreateTable(known, createTable) : undefined;
  if (unchanged && unchanged.strategy.kind !== 'readInSeal') return unchanged;
  // The inventory read the CREATE TABLE statement first and the columns later. If a DDL ran between the two and was
  // undone since, the statement matches but the columns are wrong. Any DDL makes a table `readInSeal`, so check those.
  const table = await describeSelected(reader, name, run.start.input, ignoreCase);
  if (unchanged && isSameJson(shapeOf(unchanged), shapeOf(table))) return unchanged;
  return { ...table, strategy: { kind: 'readInSeal', reason: { code: known ? 'schemaChanged' : 'appeared' } } };
}

/** Fails if a DDL during the run may have moved excluded or masked values to where they would be copied. */
async function assertNothingExposed(
  run: Run,
  session: Session,
  inventory: Inventory,
  tables: TableInSeal[],
): Promise<void> {
  const { input } = run.start;
  const { ignoreCase } = inventory;
  const before = inventory.tables.map(({ schema }) => schema);
  const now = tables.map(({ schema }) => schema);
  const toRead = tables.flatMap(({ schema, tableNumber }) => (tableNumber === undefined ? schema : []));
  assertNoCopies(now, input, ignoreCase);
  assertMaskedAlike(now, ignoreCase);
  // The user accepted the tables as they were when the run began, so `accept` does not cover a DDL since then.
  const change = { before, exclusions: input, now, toRead, ignoreCase };
  refuseSuspects(await findSuspects(session, change));
  refuseSuspects(shadowsOfHiddenRows(now, input, ignoreCase));
  refuseSuspects(newTablesWithHiddenRows(change, input));
}

/** Compares the tables in the read view with those that the run began with, and gives each its final strategy. */
export async function resolveTables(
  run: Run,
  session: Session,
  inventory: Inventory,
  follower: Follower,
  readView: ReadView,
): Promise<ResolvedTables> {
  const { ignoreCase, cascades } = inventory;
  const strategyChanges = follower.strategyChanges;
  const notFound = new Map(
    tablesInSeal(inventory, strategyChanges).map((table, tableNumber) => [
      nameKey(table.schema, ignoreCase),
      { ...table, tableNumber },
    ]),
  );
  const tables: TableInSeal[] = [];
  for (const name of readView.selection.tables) {
    const [reader] = readView.readersOf(name);
    const known = notFound.get(nameKey(name, ignoreCase));
    notFound.delete(nameKey(name, ignoreCase));
    tables.push(await resolveTable(run, follower, { name, known, reader, ignoreCase }));
  }
  if (readView.isSchemaTrusted) {
    if (tables.some(({ tableNumber }) => tableNumber === undefined)) throw new OutdatedInventory();
  } else {
    await assertNothingExposed(run, session, inventory, tables);
    await assertObjectsStillVisible(session, inventory.objects ?? [], {
      selection: readView.selection,
      readable: readView.objects,
      isMirror: run.start.input.mirror === true,
    });
  }
  tables.sort(largestFirst);
  const hasChangedEngine = (table: TableInSeal): boolean =>
    table.strategy.kind !== 'stale' && isNonTransactional(table) !== readView.isNonTransactional(table.schema);
  if (tables.some(hasChangedEngine)) throw schemaChangedError();
  const isShared = (name: TableName): boolean => readView.readersOf(name).length > 1;
  assertSealable(tables, run.loadLimits, { hasLog: readView.ceiling !== undefined, cascades, ignoreCase, isShared });

  const dropped = [...notFound.values()].map(({ schema }): TableWithStrategy => ({
    schema,
    strategy: { kind: 'dropped' },
  }));
  const notes = [
    ...strategyNotes(['copied'], tablesInCopy(inventory, strategyChanges)),
    ...strategyNotes(['readInSeal', 'dropped'], [...tables, ...dropped]),
    ...serialNotes(tables, readView),
    ...(await unreadNotes(session, readView.selection.objects, readView.objects)),
  ];
  return { tables, notes };
}

import type { PlanInput } from '../../../contract/input.ts';
import type { Floor } from '../../../contract/manifest.ts';
import { nameKey, type TableName } from '../../../contract/names.ts';
import { matchesColumn } from '../../../contract/patterns.ts';
import type { Reason } from '../../../contract/reasons.ts';
import { hidesValues, type SelectionLists } from '../../../contract/selection.ts';
import { isSealed, planSettings } from '../../../contract/settings.ts';
import { readLogSettings, type LogSettings } from '../../binlog/status.ts';
import { readCascades } from '../../changes/cascades.ts';
import { selectTables, type ObjectName, type Selection } from '../../mysql/catalog.ts';
import { describeTable, describeTables } from '../../mysql/describe.ts';
import type { Endpoint } from '../../mysql/endpoint.ts';
import { slowWatchNotes } from '../../mysql/give-way.ts';
import { assertObjectsStillVisible } from '../../mysql/lost-objects.ts';
import { namesByGroup, readObjects, unreadNotes } from '../../mysql/objects.ts';
import { Privileges } from '../../mysql/privileges.ts';
import { largestFirst, type Table } from '../../mysql/schema.ts';
import { mapWithSessions } from '../../mysql/session-pool.ts';
import { withFirstSession, withSession, type Server, type Session } from '../../mysql/session.ts';
import { findUnseen, unseenNotes } from '../../mysql/unseen-objects.ts';
import { workingTableNotes } from '../../mysql/working-tables.ts';
import { planningConnections } from '../../planner/plan-tables.ts';
import type { Inventory } from '../../run/receipts.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { assertNoCopies, refuseSuspects } from './exclusions.ts';
import { shadowsOfHiddenRows } from './hidden-rows.ts';
import { assertKnownEngines, isNonTransactional, reachedFromUnreadableParents } from './serial.ts';
import { applyFilters, assertAllMatch, assertMaskedAlike } from './table-filters.ts';

/** The source's selected tables, largest first, and what else a run needs to know about the source. */
export interface SourceTables extends Omit<Inventory, 'start'> {
  server: { id: string; version: string };
  log: LogSettings;
  floor?: Floor;
  /** Notes on the schema objects that the user may not see or read. */
  notes: string[];
  selection: Selection;
}

export interface SourceOptions {
  /** The tables that the input selected in an earlier run. That run has shown that its patterns are free of typos. */
  earlier?: TableName[];
  /** The patterns and conditions that the earlier run did not have. */
  added?: SelectionLists;
  /** The schema objects that the earlier run stored, and that this run must be able to see too. */
  heldObjects?: ObjectName[];
  /**
   * Describes only the `earlier` tables, and does not look for hidden values in them. The caller must read no table whose
   * definition has changed since it was last checked.
   */
  isEarlierOnly?: boolean;
  /** Is called before any table is read. Returns the floor, if it has taken one. */
  first?: (session: Session, log: LogSettings) => Promise<Floor | undefined>;
}

const excludedBy =
  ({ excludeColumn = [] }: PlanInput, ignoreCase: boolean) =>
  (name: TableName, column: string): boolean =>
    excludeColumn.some((pattern) => matchesColumn(pattern, name, column, ignoreCase));

export const describeSelected = async (
  session: Session,
  name: TableName,
  input: PlanInput,
  ignoreCase: boolean,
): Promise<Table> =>
  applyFilters(session, await describeTable(session, name, excludedBy(input, ignoreCase)), input, ignoreCase);

/**
 * Splits the names into batches of consecutive tables of one database. Each batch is described with one set of queries.
 */
function inBatches(names: TableName[]): { database: string; tables: string[] }[] {
  // For each batch the server scans the names of all the database's tables, so batches grow to keep their number
  // bounded.
  const describedAtOnce = Math.max(250, names.length / 16);
  const batches: { database: string; tables: string[] }[] = [];
  for (const { database, table } of names) {
    const last = batches.at(-1);
    if (last?.database === database && last.tables.length < describedAtOnce) last.tables.push(table);
    else batches.push({ database, tables: [table] });
  }
  return batches;
}

/**
 * Reads the schemas of the selected tables and the cascades between them, and gives each table the strategy that it has
 * in a full snapshot.
 */
export async function readSourceTables(
  endpoint: Endpoint,
  input: PlanInput & { mirror?: true },
  signal: AbortSignal,
  { earlier, added = input, heldObjects = [], isEarlierOnly, first }: SourceOptions = {},
): Promise<SourceTables> {
  const { server, log, floor, selection, objects, notes } = await withFirstSession(
    { endpoint },
    signal,
    async (session) => {
      const log = await readLogSettings(session);
      const floor = await first?.(session, log);
      const server = { id: session.serverId, version: session.version };
      const selection = await selectTables(session, input, earlier, added);
      const objects = await readObjects(session, selection.objects);
      const isMirror = input.mirror === true;
      await assertObjectsStillVisible(session, heldObjects, { selection, readable: objects, isMirror });
      const privileges = await Privileges.read(session);
      const notes = [
        ...unseenNotes(await findUnseen(session, selection.tables, selection.whole, privileges)),
        ...(isSealed(input) ? slowWatchNotes(selection.tables.length, privileges) : []),
        ...(await unreadNotes(session, selection.objects, objects)),
        ...workingTableNotes(selection.working),
      ];
      return { server, log, floor, selection, objects, notes };
    },
  );
  const { ignoreCase } = selection;
  const identified = { endpoint, id: server.id };
  const earlierKeys = new Set(earlier?.map((name) => nameKey(name, ignoreCase)));
  const names = selection.tables.filter((name) => !isEarlierOnly || earlierKeys.has(nameKey(name, ignoreCase)));
  const tables = await describeAll(identified, { tables: names, ignoreCase }, input, signal);
  const schemas = tables.map(({ schema }) => schema);
  if (!isEarlierOnly) {
    assertAllMatch(schemas, added, ignoreCase);
    assertNoCopies(schemas, input, ignoreCase);
    refuseSuspects(shadowsOfHiddenRows(schemas, input, ignoreCase));
    assertMaskedAlike(schemas, ignoreCase);
  }
  tables.sort(largestFirst);
  const source = {
    server,
    log,
    floor,
    leftOut: namesByGroup(selection.objects),
    objects,
    notes,
    ignoreCase,
    selection,
  };
  if (!isSealed(input)) {
    return { ...source, cascades: [], tables: tables.map((table) => ({ ...table, strategy: { kind: 'copied' } })) };
  }

  assertKnownEngines(tables);
  const hasForeignKeys = tables.some(({ schema }) => schema.createTable.includes(' FOREIGN KEY '));
  const cascades = hasForeignKeys
    ? await withSession(identified, signal, (session) =>
        readCascades(session, tables, { ignoreCase, hasExclusions: hidesValues(input) }),
      )
    : [];
  return { ...source, cascades, tables: withSealedStrategies(tables, { ...source, cascades }) };
}

async function describeAll(
  server: Server,
  { tables, ignoreCase }: { tables: TableName[]; ignoreCase: boolean },
  input: PlanInput,
  signal: AbortSignal,
): Promise<Table[]> {
  const pool = { server, connections: planningConnections(planSettings(input)), signal };
  const described = await mapWithSessions(pool, inBatches(tables), async (session, batch) => {
    const filtered: Table[] = [];
    for (const table of await describeTables(session, batch.database, batch.tables, excludedBy(input, ignoreCase))) {
      filtered.push(await applyFilters(session, table, input, ignoreCase));
    }
    return filtered;
  });
  return described.flat();
}

/** In a sealed run, a table is copied in parallel if the binary log can show its changes. Otherwise the seal reads it whole. */
function withSealedStrategies(
  tables: Table[],
  { log, floor, cascades, ignoreCase }: Pick<SourceTables, 'log' | 'floor' | 'cascades' | 'ignoreCase'>,
): RunTable[] {
  const blind = reachedFromUnreadableParents(tables, cascades, ignoreCase);
  const whyWhole = (table: Table): Reason | undefined => {
    if (isNonTransactional(table)) return { code: 'noView', engine: table.schema.engine };
    const parent = blind.get(table);
    return log.obstacle ?? (parent && { code: 'blindParent', parent });
  };
  return tables.map((table): RunTable => {
    const reason = whyWhole(table);
    return { ...table, strategy: reason ? { kind: 'readInSeal', reason } : { kind: 'copied', floor } };
  });
}

import { usageError } from '../../../contract/errors.ts';
import type { PlanInput } from '../../../contract/input.ts';
import { nameKey, printable, tableLabel, type TableName } from '../../../contract/names.ts';
import { matchesColumn } from '../../../contract/patterns.ts';
import { isSealed, planSettings } from '../../../contract/settings.ts';
import { readLogSettings, type LogSettings } from '../../binlog/status.ts';
import { CascadeGraph, readCascades } from '../../changes/cascades.ts';
import { selectTables } from '../../mysql/catalog.ts';
import type { Endpoint } from '../../mysql/endpoint.ts';
import { describeTable, type Table } from '../../mysql/schema.ts';
import { mapWithSessions } from '../../mysql/session-pool.ts';
import { withFirstSession, withSession, type Session } from '../../mysql/session.ts';
import { planningConnections } from '../../planner/plan-tables.ts';
import type { RunTable, RunTables } from '../../run/run.ts';
import { assertTransactional } from './serial.ts';

/** Its tables come largest first. */
export interface SourceTables extends Omit<RunTables, 'start'> {
  server: { id: string; version: string };
  log: LogSettings;
}

export interface SourceOptions {
  /** The tables that the input selected in an earlier run, so that it is known to be free of typos. */
  earlier?: TableName[];
  /** Called before any table is looked at. */
  first?: (session: Session, log: LogSettings) => Promise<void>;
}

export const describeSelected = (
  session: Session,
  name: TableName,
  input: PlanInput,
  ignoreCase: boolean,
): Promise<Table> =>
  describeTable(session, name, (column) =>
    (input.excludeColumn ?? []).some((pattern) => matchesColumn(pattern, name, column, ignoreCase)),
  );

/** Reads the schemas of the tables that an input selects, and what a seal must know of them. */
export async function readSourceTables(
  endpoint: Endpoint,
  input: PlanInput,
  signal: AbortSignal,
  { earlier, first }: SourceOptions = {},
): Promise<SourceTables> {
  const { server, log, selection } = await withFirstSession({ endpoint }, signal, async (session) => {
    const log = await readLogSettings(session);
    await first?.(session, log);
    const server = { id: session.serverId, version: session.version };
    return { server, log, selection: await selectTables(session, input, earlier) };
  });
  const { ignoreCase, leftOut } = selection;
  const pool = { server: { endpoint, id: server.id }, connections: planningConnections(planSettings(input)), signal };
  const tables: RunTable[] = await mapWithSessions(pool, selection.tables, (session, name) =>
    describeSelected(session, name, input, ignoreCase),
  );
  for (const pattern of earlier ? [] : (input.excludeColumn ?? [])) {
    const excludes = ({ schema }: Table): boolean =>
      schema.excludedColumns.some((column) => matchesColumn(pattern, schema, column, ignoreCase));
    if (tables.some(excludes)) continue;
    throw usageError(
      `The exclusion "${printable(pattern)}" matches no column of these tables. Correct it, or drop it.`,
    );
  }
  tables.sort((one, other) => other.statistics.bytes - one.statistics.bytes);
  const source = { server, log, tables, leftOut, ignoreCase, cascades: [] };
  if (!isSealed(input)) return source;

  assertTransactional(tables);
  const hasForeignKeys = tables.some(({ schema }) => schema.createTable.includes(' FOREIGN KEY '));
  const cascades = hasForeignKeys
    ? await withSession(pool.server, signal, (session) => readCascades(session, tables, ignoreCase))
    : [];
  const graph = new CascadeGraph(cascades, ignoreCase);
  const blind = new Map<string, string>();
  for (const cascade of cascades.filter(({ isBlind }) => isBlind)) {
    const reason = `changes cascade to it from ${tableLabel(cascade.parent)}, which is missing or which the user may not read`;
    for (const key of graph.reach(cascade)) blind.set(key, reason);
  }
  for (const table of tables) table.serial = log.obstacle ?? blind.get(nameKey(table.schema, ignoreCase));
  return { ...source, cascades };
}

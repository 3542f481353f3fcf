import { usageError } from '../contract/errors.ts';
import type { PlanInput } from '../contract/input.ts';
import type { LeftOut } from '../contract/manifest.ts';
import { printable } from '../contract/names.ts';
import { matchesColumn } from '../contract/patterns.ts';
import { planSettings } from '../contract/settings.ts';
import { selectTables } from './mysql/catalog.ts';
import type { Endpoint } from './mysql/endpoint.ts';
import { describeTable, type Table } from './mysql/schema.ts';
import { mapWithSessions, withFirstSession } from './mysql/session.ts';
import { planningConnections } from './plan/plan-tables.ts';

export interface SourceTables {
  server: { id: string; version: string };
  /** Largest first. */
  tables: Table[];
  leftOut: LeftOut;
}

/** Reads the schemas of the tables that an input selects. */
export async function readSourceTables(
  endpoint: Endpoint,
  input: PlanInput,
  signal: AbortSignal,
): Promise<SourceTables> {
  if (input.consistency === 'point-in-time') {
    throw usageError('This version cannot seal a snapshot, so it has no point-in-time consistency. Use per-range.');
  }
  const { server, selection } = await withFirstSession({ endpoint }, signal, async (session) => ({
    server: { id: session.serverId, version: session.version },
    selection: await selectTables(session, input),
  }));

  const patterns = input.excludeColumn ?? [];
  const unused = new Set(patterns);
  const pool = { server: { endpoint, id: server.id }, connections: planningConnections(planSettings(input)), signal };
  const tables = await mapWithSessions(pool, selection.tables, (session, name) =>
    describeTable(session, name, (column) => {
      const matching = patterns.filter((pattern) => matchesColumn(pattern, name, column, selection.ignoreCase));
      for (const pattern of matching) unused.delete(pattern);
      return matching.length > 0;
    }),
  );
  for (const pattern of unused) {
    throw usageError(
      `The exclusion "${printable(pattern)}" matches no column of these tables. Correct it, or drop it.`,
    );
  }
  tables.sort((one, other) => other.statistics.bytes - one.statistics.bytes);
  return { server, tables, leftOut: selection.leftOut };
}

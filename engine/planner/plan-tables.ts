import type { PlanSettings } from '../../contract/settings.ts';
import { rangesMatching } from '../mysql/ranges-matching.ts';
import { bytesOfTables, type Table } from '../mysql/schema.ts';
import type { Session } from '../mysql/session.ts';
import { TableKey } from '../mysql/table-key.ts';
import { MysqlProber } from './mysql-prober.ts';
import { planTable, type ProbedPlan } from './plan-table.ts';
import type { Sizing } from './sizing.ts';

/**
 * The time limit for one statement of probes. A statement holds the table's metadata lock, and no DDL may be kept
 * waiting for 3 s.
 */
export const statementMs = 2500;

/** How many tables are inspected or planned at once. */
export const planningConnections = ({ parallel }: { parallel: number }): number => Math.min(parallel, 8);

export const sizingOf = (tables: Table[], settings: PlanSettings): Sizing => ({
  ...settings,
  totalBytes: bytesOfTables(tables),
});

/** Returns a function that plans one table of a run on a given session. */
export function tablePlanner(sizing: Sizing): (session: Session, table: Table) => Promise<ProbedPlan> {
  const configured = new WeakSet<Session>();
  return async (session, table) => {
    await session.limitSelects(statementMs);
    // Force index dives. Otherwise the server estimates a long IN list of ENUM positions from its statistics.
    if (!configured.has(session)) await session.query('SET eq_range_index_dive_limit = 0');
    configured.add(session);
    const { schema } = table;
    if (schema.schemaOnly) return { schema, ranges: [{ estimatedRows: 0 }], rowBytes: 100, probes: 0, milliseconds: 0 };
    const key = new TableKey(schema);
    const plan = await planTable(table, key, new MysqlProber(session, key), sizing);
    if (!schema.where) return plan;
    // A range in which no row can meet the conditions loses its boundary, and so merges into a neighbouring range.
    const matching = await rangesMatching(session, plan, schema.where);
    const [first, ...others] = plan.ranges.filter((_, range) => matching[range]);
    return { ...plan, ranges: [{ estimatedRows: first?.estimatedRows ?? 0 }, ...others] };
  };
}

import type { PlanSettings } from '../../contract/settings.ts';
import { rangesMatching } from '../mysql/ranges-matching.ts';
import { bytesOfTables, type Table } from '../mysql/schema.ts';
import type { Session } from '../mysql/session.ts';
import { TableKey } from '../mysql/table-key.ts';
import { MysqlProber } from './mysql-prober.ts';
import { planTable, type ProbedPlan } from './plan-table.ts';
import type { Sizing } from './sizing.ts';

/** A statement of probes holds the table's metadata lock, so it must end before a DDL has waited 3 s. */
const statementMs = 2500;

/** How many tables are inspected or planned at once. */
export const planningConnections = ({ parallel }: { parallel: number }): number => Math.min(parallel, 8);

export const sizingOf = (tables: Table[], settings: PlanSettings): Sizing => ({
  ...settings,
  totalBytes: bytesOfTables(tables),
});

/** Returns the function that plans any one of a run's tables on a session. */
export function tablePlanner(sizing: Sizing): (session: Session, table: Table) => Promise<ProbedPlan> {
  const diving = new WeakSet<Session>();
  return async (session, table) => {
    await session.limitSelects(statementMs);
    // A long list of ENUM positions would otherwise be estimated from statistics.
    if (!diving.has(session)) await session.query('SET eq_range_index_dive_limit = 0');
    diving.add(session);
    const { schema } = table;
    if (schema.schemaOnly) return { schema, ranges: [{ estimatedRows: 0 }], rowBytes: 100, probes: 0, milliseconds: 0 };
    const key = new TableKey(schema);
    const plan = await planTable(table, key, new MysqlProber(session, key), sizing);
    if (!schema.where) return plan;
    // The ranges that can hold no row join their neighbours.
    const matching = await rangesMatching(session, plan, schema.where);
    const [first, ...others] = plan.ranges.filter((_, range) => matching[range]);
    return { ...plan, ranges: [{ estimatedRows: first?.estimatedRows ?? 0 }, ...others] };
  };
}

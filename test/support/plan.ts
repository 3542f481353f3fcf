import { expect } from '@jest/globals';
import { wordPlanNote } from '../../cli/plan.ts';
import { planSettings } from '../../contract/settings.ts';
import { findEndpoint } from '../../engine/mysql/endpoint.ts';
import { describeTable } from '../../engine/mysql/describe.ts';
import { withSession } from '../../engine/mysql/session.ts';
import { boundsOfRange, TableKey } from '../../engine/mysql/table-key.ts';
import { MysqlProber } from '../../engine/planner/mysql-prober.ts';
import { planTable } from '../../engine/planner/plan-table.ts';

export const inSession = (use) => withSession({ endpoint: findEndpoint('source', undefined) }, undefined, use);

/** Index entries and rows that this session has read, by the server's own counters. */
export async function handlerReads(session) {
  const counters = await session.query("SHOW SESSION STATUS LIKE 'Handler_read%'");
  return counters.reduce((sum, [, count]) => sum + Number(count), 0);
}

/** Plans `db.t`, counts each range, and expects the counts to add up. `tamper` may change the prober's answers. */
export function planAndCount(database, input, tamper = () => {}) {
  return inSession(async (session) => {
    const table = await describeTable(session, { database, table: 't' });
    const key = new TableKey(table.schema);
    const prober = new MysqlProber(session, key);
    tamper(prober);
    const sizing = { ...planSettings({ tables: [], minRangeRows: 1, ...input }), totalBytes: table.statistics.bytes };
    const before = await handlerReads(session);
    const plan = await planTable(table, key, prober, sizing);
    const reads = (await handlerReads(session)) - before;

    const counts = [];
    for (const index of plan.ranges.keys()) {
      const where = key.within(boundsOfRange(plan, index));
      counts.push(Number(await session.value(`SELECT COUNT(*) FROM ${key.from} WHERE ${where}`)));
    }
    const rows = Number(await session.value(`SELECT COUNT(*) FROM ${database}.t`));
    expect(counts.reduce((sum, count) => sum + count)).toBe(rows);
    const note = plan.note && wordPlanNote(plan.note);
    return { ...plan, note, key, reads, counts, rows, skew: (Math.max(...counts) * counts.length) / rows };
  });
}

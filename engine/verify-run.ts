import pMap from 'p-map';
import { verificationError } from '../contract/errors.ts';
import type { Checks, ManifestTable, Part } from '../contract/manifest.ts';
import { tableLabel } from '../contract/names.ts';
import { countOf, formatCount } from '../contract/units.ts';
import { checkPart, listSizes } from './check-parts.ts';
import { Throttle } from './copy/throttle.ts';
import { countRows } from './mysql/count.ts';
import { isUnchanged } from './mysql/schema.ts';
import { mapWithSessions, type Session } from './mysql/session.ts';
import { TableKey } from './mysql/table-key.ts';
import type { TablePlan } from './plan/plan-table.ts';
import { assertIncreasing, type ReportTables } from './probe.ts';
import type { RunTables } from './inspect.ts';
import { readWork, type Run } from './run.ts';
import { workKeys } from './store/layout.ts';
import { fixReceipt, readReceipt, sha256Of, toJson } from './store/receipts.ts';
import { storeConcurrency } from './store/store.ts';
import { buildIndex, partsOf } from './table-index.ts';

/** The receipt without which nothing is published. Its hashes fix each table's index. */
export interface Verified {
  checks: Checks;
  tables: ManifestTable[];
}

/** Verifies a run whose ranges are all copied. `reportedRows` has, for each table, what the child workflows said. */
export async function verifyRun(run: Run, reportedRows: number[], report: ReportTables): Promise<void> {
  const { id, store, server, pace, signal } = run;
  if (await readReceipt(store, workKeys.verified(id))) return;
  const { tables } = await readWork<RunTables>(run, workKeys.tables(id));
  const sizes = await listSizes(store, workKeys.parts(id));
  const sourceCount = run.start.input.count !== 'none';
  let tablesDone = 0;

  const verifyTable = async (session: Session, _: unknown, table: number): Promise<ManifestTable> => {
    const plan = await readWork<TablePlan>(run, workKeys.plan(id, table));
    const { schema } = plan;
    const name = tableLabel(schema);
    await assertIncreasing(session, plan);
    const index = await buildIndex(run, table, plan);
    const parts = partsOf(index);
    const check = (part: Part): Promise<number> => {
      const key = `${workKeys.parts(id)}/${part.file}`;
      return checkPart(store, key, sizes.get(key), part, schema);
    };
    const rows = (await pMap(parts, check, { concurrency: storeConcurrency })).reduce((sum, one) => sum + one, 0);
    const mismatch = (other: string): Error =>
      verificationError(`The parts of ${name} hold ${countOf(rows, 'row')}, but ${other}`);
    if (rows !== reportedRows[table]) throw mismatch(`its ranges reported ${formatCount(reportedRows[table] ?? 0)}.`);

    if (!(await isUnchanged(session, schema))) {
      throw verificationError(`The schema of ${name} changed during the run. Start a new snapshot.`);
    }
    if (sourceCount) {
      await new Throttle(pace, signal, () => {}).beforeRead(session);
      const counted = await countRows(session, new TableKey(schema));
      if (counted !== rows) {
        throw mismatch(
          `the source counts ${formatCount(counted)}. A per-range snapshot needs tables that nobody writes: ` +
            'stop the writes, or accept the difference with --count none, and start a new snapshot.',
        );
      }
    }
    report({ tablesDone: ++tablesDone, tables: tables.length });

    const sum = (field: 'bytes' | 'originals'): number => parts.reduce((total, part) => total + part[field], 0);
    return {
      ...{ database: schema.database, table: schema.table, consistency: 'per-range', rows, bytes: sum('bytes') },
      ...{ ranges: index.ranges.length, parts: parts.length, originals: sum('originals') },
      indexSha256: sha256Of(toJson(index)),
    };
  };

  // A long count has a second connection watching for DDL.
  const pool = { server, connections: Math.min(4, Math.ceil((pace.parallel - 1) / 2) || 1), signal };
  const checks = { boundaries: true, parts: true, rowTotals: true, sourceCount };
  const verified = { checks, tables: await mapWithSessions(pool, tables, verifyTable) };
  await fixReceipt<Verified>(store, workKeys.verified(id), verified);
}

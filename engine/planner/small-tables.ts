import { quoteName } from '../../contract/names.ts';
import { typeOf } from '../columns/types.ts';
import { MysqlError } from '../mysql/errors.ts';
import type { Table } from '../mysql/schema.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable } from '../mysql/sql.ts';
import { fixedRowBytes } from './mysql-prober.ts';
import type { ProbedPlan } from './plan-table.ts';
import { statementMs } from './plan-tables.ts';
import { wantedRanges, type Sizing } from './sizing.ts';

// Probing a table takes up to five statements, which cost more than copying a small table does. So one statement measures
// many tables that the server's statistics call small. Statistics can be far out of date, so a table that turns out larger is
// probed as usual.

type SmallPlan = Pick<ProbedPlan, 'schema' | 'ranges' | 'rowBytes'>;

const mostBytes = 2 ** 18;
const mostRows = 1000;
/** The statement adds up the columns' lengths, and a sum of several hundred terms overruns MariaDB's stack. */
const mostColumns = 100;

const looksSmall = ({ schema, statistics }: Table): boolean =>
  schema.engine === 'InnoDB' &&
  !schema.schemaOnly &&
  !schema.where &&
  schema.columns.length <= mostColumns &&
  statistics.bytes <= mostBytes &&
  statistics.rows <= mostRows;

/** SQL for one row: `nth`, the number of the table's rows up to one past the limit, and the bytes of their text and blobs. */
function selectSize({ schema }: Table, nth: number): string {
  const varying = schema.columns.filter((column) => typeOf(column).width === 0);
  const lengths = varying.map(({ name }) => `COALESCE(LENGTH(${quoteName(name)}), 0)`);
  return `SELECT ${nth}, COUNT(*), COALESCE(SUM(bytes), 0)
    FROM (SELECT ${lengths.join(' + ') || 0} AS bytes FROM ${quoteTable(schema)} LIMIT ${mostRows + 1}) AS first_rows`;
}

/** Returns a plan of one range for each of these tables that proves to be small. */
export async function planSmallTables(
  session: Session,
  tables: Table[],
  sizing: Sizing,
): Promise<Map<Table, SmallPlan>> {
  const plans = new Map<Table, SmallPlan>();
  const candidates = tables.filter(looksSmall);
  if (candidates.length < 2) return plans;
  await session.limitSelects(statementMs);
  const measures = await session.query(candidates.map(selectSize).join(' UNION ALL ')).catch((error: unknown) => {
    // Probing the tables one by one will show which of them is at fault.
    if (error instanceof MysqlError && session.isOpen) return [];
    throw error;
  });
  for (const [nth = 0, rows = 0, varyingBytes = 0] of measures.map((row) => row.map(Number))) {
    const table = candidates[nth];
    if (!table || rows > mostRows) continue;
    const rowBytes = Math.round(fixedRowBytes(table.schema) + varyingBytes / (rows || 1));
    if (wantedRanges(sizing, rows, rows * rowBytes) > 1) continue;
    plans.set(table, { schema: table.schema, ranges: [{ estimatedRows: rows }], rowBytes });
  }
  return plans;
}

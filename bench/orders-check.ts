import { deepStrictEqual } from 'node:assert';
import { DuckDBInstance } from '@duckdb/node-api';
import { runSql } from '../dev/mysql-server.ts';

/** Totals over every column of bench.orders, in SQL that MySQL and DuckDB share. */
const totals = [
  'count(*)',
  'count(DISTINCT right(id, 3))',
  'sum(customer_id + quantity)',
  'sum(total)',
  'count(score)',
  "sum(CASE WHEN status = 'paid' THEN 1 ELSE 0 END)",
  'sum(extract(minute FROM created_at))',
  'sum(char_length(email) + char_length(note))',
]
  .map((total, index) => `concat(${total}, '') AS t${index}`)
  .join(', ');

export async function mysqlTotals(url: string, table: string): Promise<string[]> {
  return Object.values((await runSql<Record<string, string>[]>(url, `SELECT ${totals} FROM ${table}`))[0]!);
}

/** Throws unless DuckDB finds the same totals in a snapshot. */
export async function checkSnapshot(url: string, expected: string[]): Promise<void> {
  const duck = await DuckDBInstance.create(':memory:', { autoinstall_known_extensions: 'false' });
  const connection = await duck.connect();
  const result = await connection.runAndReadAll(`SELECT ${totals} FROM read_parquet($1)`, [
    `${url}/data/bench/orders/*.parquet`,
  ]);
  deepStrictEqual(result.getRows()[0], expected);
  connection.closeSync();
  duck.closeSync();
}

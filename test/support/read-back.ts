import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { DuckDBInstance } from '@duckdb/node-api';
import { expect } from '@jest/globals';
import { download } from '../../dist/dev/download.js';
import { quote, sourceUrl, sql } from './mysql.ts';
import { tempDir } from './stack.ts';

// Compares a snapshot, as DuckDB reads it, with MySQL's own text. None of the product's code takes part.

// Tests overwrite files, so nothing may be cached.
const settings = { autoinstall_known_extensions: 'false', enable_external_file_cache: 'false', threads: '1' };
let instance;

/** A table that a query makes must be TEMP, or later queries would see it. */
export async function duck(query) {
  instance ??= DuckDBInstance.create(':memory:', settings);
  const connection = await (await instance).connect();
  try {
    return (await connection.runAndReadAll(query)).getRowsJson();
  } finally {
    connection.closeSync();
  }
}

/** The snapshot as a directory: itself, or a download of it. */
export async function localCopy(url) {
  if (!url.startsWith('s3://')) return url;
  const folder = tempDir();
  await download(url, folder);
  return folder;
}

export const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));

/** A table's index and the glob of its parts, found by reading the indexes so that no escaping is assumed. */
export function findTable(folder, database, table) {
  for (const file of readdirSync(join(folder, 'index'), { recursive: true }).filter((name) => name.endsWith('.json'))) {
    const index = readJson(folder, 'index', file);
    if (index.schema.database !== database || index.schema.table !== table) continue;
    const data = join(folder, 'data', file.slice(0, -'.json'.length));
    return { index, data, glob: `'${data.replaceAll("'", "''")}/*.parquet'` };
  }
  throw new Error(`The snapshot has no table ${database}.${table}`);
}

function microseconds(text) {
  const [year, month, day, hour = 0, minute = 0, second = 0] = text.split('.')[0].split(/\D/).map(Number);
  const date = new Date(Date.UTC(2000, 0, 1, hour, minute, second));
  date.setUTCFullYear(year, month - 1, day);
  if (date.getUTCMonth() !== month - 1 || date.getUTCDate() !== day) return null;
  return String(BigInt(date.getTime()) * 1000n + BigInt((text.split('.')[1] ?? '').padEnd(6, '0')));
}

const same = (text) => text;
const digits = (text) => text.replace(/^(-?)0*/, '$1');
const mysqlBytes = (bytes) => `IF(LENGTH(${bytes}) > 200, SHA2(${bytes}, 256), HEX(${bytes}))`;
const duckBytes = (bytes) => `CASE WHEN octet_length(${bytes}) > 200 THEN sha256(${bytes}) ELSE hex(${bytes}) END`;

/** For a column: what to ask MySQL, what to ask DuckDB, and how to bring each answer to one form. */
function comparison(name, type, hasCharset) {
  const [m, d] = [quote(name), `"${name.replaceAll('"', '""')}"`];
  if (type === 'bit(1)') return [`${m} + 0`, `${d}::INT::VARCHAR`, same, same];
  if (/^(\w*int|year|decimal)\b/.test(type) && !/point/.test(type)) return [m, `${d}::VARCHAR`, digits, digits];
  if (/^(float|double)/.test(type)) return [`${m} + 0e0`, `${d}::DOUBLE::VARCHAR`, Number, Number];
  if (/^(date|timestamp)/.test(type)) return [m, `epoch_us(${d})::VARCHAR`, microseconds, same];
  if (hasCharset || /^(time|json|uuid|inet)/.test(type)) {
    return [mysqlBytes(`CONVERT(${m} USING utf8mb4)`), duckBytes(`encode(${d})`), same, same];
  }
  return [mysqlBytes(`CAST(${m} AS BINARY)`), duckBytes(d), same, same];
}

/** Expects DuckDB to find in the snapshot every row of the table exactly once, and nothing else. Returns how many. */
export async function expectSameRows(url, database, table, source = sourceUrl) {
  return expectRowsIn(findTable(await localCopy(url), database, table).glob, database, table, source);
}

/** The same for the Parquet files of a quoted glob. */
export async function expectRowsIn(glob, database, table, source = sourceUrl) {
  const from = `${quote(database)}.${quote(table)}`;
  const defaults = "SET time_zone = '+00:00', sql_mode = '', sql_select_limit = 18446744073709551615";
  const columns = (await sql(`${defaults}; SHOW FULL COLUMNS FROM ${from}`, source)).map(([name, type, collation]) =>
    comparison(name, type, collation !== null && collation !== 'binary'),
  );
  const list = (side) => columns.map((column, index) => `${column[side]} AS c${index}`).join(', ');
  const lines = (rows, side) =>
    rows.map((row) => JSON.stringify(row.map((value, index) => value && columns[index][2 + side](value)))).sort();
  const expected = lines(await sql(`${defaults}; SELECT ${list(0)} FROM ${from}`, source), 0);
  const actual = lines(await duck(`SELECT ${list(1)} FROM read_parquet(${glob})`), 1);

  const first = expected.findIndex((line, index) => line !== actual[index]);
  expect({ table, rows: actual.length, first: actual[first] }).toEqual({
    table,
    rows: expected.length,
    first: expected[first],
  });
  return actual.length;
}

import { createHash } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DuckDBInstance } from '@duckdb/node-api';
import { afterAll, expect, test } from '@jest/globals';
import { ColumnBatch } from '../../engine/columns/batch.ts';
import { typeOf } from '../../engine/columns/types.ts';
import { PartReader } from '../../engine/parquet/part-reader.ts';
import { PartWriter } from '../../engine/parquet/part-writer.ts';

// Whole parts, read by DuckDB, which shares no code with their writer.

const schema = [
  { name: 'id', type: 'bigint', nullable: false },
  { name: 'name', type: 'varchar(20)', charset: 'utf8mb4', nullable: true },
  { name: 'price', type: 'decimal(6,2)', nullable: true },
  { name: 'day', type: 'date', nullable: false },
];
const int32 = (value) => Buffer.from(Int32Array.of(value).buffer);
const toBytes = [
  (id) => Buffer.from(BigInt64Array.of(BigInt(id)).buffer),
  (name) => Buffer.from(name),
  (price) => int32(Number(price.replace('.', ''))),
  (day) => int32(Date.parse(day) / 86_400_000),
];

const [zero, impossible] = ['0000-00-00', '2023-02-00'];
const isOriginal = (value) => value === zero || value === impossible;

function batchOf(rows) {
  const batch = Object.assign(new ColumnBatch(schema.map((column) => typeOf(column).width)), { rows: rows.length });
  batch.columns.forEach((column, index) => {
    column.reserveRows(rows.length);
    rows.forEach(({ [index]: value }, row) => {
      if (isOriginal(value)) column.originals.set(row, value);
      else if (value !== null) {
        column.present[row] = 1;
        column.appendBytes(toBytes[index](value));
      }
    });
  });
  return batch;
}

function finish(writer) {
  const part = writer.finish();
  return { part, bytes: Buffer.concat(part.chunks) };
}

function open({ part, bytes }, columns = schema) {
  const store = { url: 'memory', get: async (_, { start, length }) => bytes.subarray(start, start + length) };
  return PartReader.open(store, 'part', part, columns, 2 ** 20);
}

const head = [['-1', 'first', '9999.99', '1969-12-31']];
const copied = [
  ['2', 'é', '-0.01', zero],
  ['3', null, null, zero],
  ['4', '', '12.50', '2024-02-29'],
  ['5', 'b', '0.00', impossible],
  ['6', 'c', null, zero],
];
const tail = [
  ['7', null, null, zero],
  ['9007199254740993', null, '1.00', '9999-12-31'],
];

/** A part whose middle row group, of two pages, comes from another part. */
async function patched() {
  const source = new PartWriter(schema);
  for (const page of [copied.slice(0, 1), copied.slice(1)]) source.add(batchOf(page));
  const writer = new PartWriter(schema);
  writer.add(batchOf(head));
  writer.copy(await (await open(finish(source))).stored(0));
  writer.add(batchOf(tail));
  return finish(writer);
}

const folder = mkdtempSync(join(tmpdir(), 'rangesnap-part-'));
const duck = await DuckDBInstance.create(':memory:', { autoinstall_known_extensions: 'false', threads: '1' });
const connection = await duck.connect();
afterAll(() => {
  connection.closeSync();
  duck.closeSync();
  rmSync(folder, { recursive: true });
});

async function ask(sql) {
  const file = join(folder, 'part.parquet');
  writeFileSync(file, (await patched()).bytes);
  return (await connection.runAndReadAll(sql, [file])).getRows();
}

test('a part holds its own rows and those of a copied row group, with NULL for each original', async () => {
  expect(await ask('SELECT COLUMNS(*)::VARCHAR FROM read_parquet($1)')).toEqual(
    [...head, ...copied, ...tail].map((row) => row.map((value) => (isOriginal(value) ? null : value))),
  );
});

test('a copied row group keeps its statistics', async () => {
  const select =
    'SELECT path_in_schema, stats_min_value, stats_max_value, stats_null_count::INT FROM parquet_metadata($1)';
  expect(await ask(`${select} WHERE row_group_id = 1 ORDER BY column_id`)).toEqual([
    ['id', '2', '6', 0],
    ['name', '', 'é', 1],
    ['price', '-0.01', '12.50', 2],
    ['day', '2024-02-29', '2024-02-29', 4],
  ]);
});

test('originals are listed by field, in runs that span pages and row groups', async () => {
  const [[json]] = await ask("SELECT decode(value) FROM parquet_kv_metadata($1) WHERE key = 'rangesnap.originals'");
  expect(JSON.parse(json)).toEqual({ 4: { [zero]: [1, 2, 5, 2], [impossible]: [4, 1] } });
});

test('a part is described by its true size, hash and counts', async () => {
  const { part, bytes } = await patched();
  const sha256 = createHash('sha256').update(bytes).digest('hex');
  expect(part).toMatchObject({ rows: 8, originals: 5, bytes: bytes.length, sha256 });
});

test('the reader puts originals back, and decodes only the columns that it is asked for', async () => {
  const reader = await open(await patched());
  expect(reader.groupRows).toEqual([1, 5, 2]);
  const pages = [];
  for await (const { columns } of reader.batches(1, [3, 0])) {
    pages.push({ counts: columns.map(({ count }) => count), originals: Object.fromEntries(columns[3].originals) });
  }
  expect(pages).toEqual([
    { counts: [1, 0, 0, 0], originals: { 0: zero } },
    { counts: [4, 0, 0, 1], originals: { 0: zero, 2: impossible, 3: zero } },
  ]);
});

test('the reader refuses a part that is not the one described', async () => {
  const { part, bytes } = await patched();
  await expect(open({ part, bytes: Buffer.from(bytes).fill(0, 10, 20) })).rejects.toThrow('SHA-256');
  await expect(open({ part: { ...part, rows: 9 }, bytes })).rejects.toThrow('rows do not add up');
  await expect(open({ part: { ...part, originals: 4 }, bytes })).rejects.toThrow('cannot be decoded');
  await expect(open({ part, bytes }, schema.slice(1))).rejects.toThrow("columns are not the table's");
});

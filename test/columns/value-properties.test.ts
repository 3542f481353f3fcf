import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { tableFromIPC } from 'apache-arrow';
import fc from 'fast-check';
import { readParquet } from 'parquet-wasm/node';
import { effort, insertInto, rowsOf, seed, valueColumns } from '../support/arbitrary.ts';
import { takeSnapshot } from '../support/engine.ts';
import { borrowMysql, database, seq, sourceUrl, sql, withoutTls } from '../support/mysql.ts';
import { duck, expectSameRows, findTable, readJson } from '../support/read-back.ts';
import { expectSameDatabase, restoreSnapshot, storedBytes } from '../support/round-trip.ts';

let target;
beforeAll(async () => {
  target = await borrowMysql();
  process.env.RANGESNAP_TARGET = withoutTls(target.url);
});
afterAll(() => target?.stop());

/** The parts of `db.t` as Arrow's own reader gives them. */
function readWithArrow(url, db) {
  const { data } = findTable(url, db, 't');
  return readdirSync(data).map((file) => tableFromIPC(readParquet(readFileSync(`${data}/${file}`)).intoIPCStream()));
}

/** Snapshots a database with a table `t`, and checks it through DuckDB, Arrow and a restore. */
async function roundTrip(db, localInfile, memory = undefined, consistency = undefined) {
  const { url, rows } = await takeSnapshot({ tables: [db], consistency }, memory);
  await expectSameRows(url, db, 't');
  expect(readWithArrow(url, db).reduce((sum, table) => sum + table.numRows, 0)).toBe(rows);
  await sql(`SET GLOBAL local_infile = ${localInfile}`, target.url);
  await restoreSnapshot({ snapshot: url }, memory);
  await expectSameDatabase([sourceUrl, db], [target.url, db]);
  return url;
}

function tableOf(columns, maxRows, options = '') {
  const nullable = columns.map(({ value }, index) => ({
    value: index % 3 === 0 ? value : fc.oneof(value, value, fc.constant('NULL')),
  }));
  const definitions = columns.map(({ type }, index) => `c${index} ${type}${index % 3 === 0 ? ' NOT NULL' : ' NULL'}`);
  const create = `CREATE TABLE t (id INT PRIMARY KEY, ${definitions.join(', ')}) ${options}`;
  return rowsOf(nullable, maxRows).map(
    (rows) =>
      `${create}; ${insertInto(
        't',
        rows.map((row, id) => [id, ...row]),
      )}`,
  );
}

test(
  'random schemas and values come through DuckDB, Arrow and a restore exactly',
  async () => {
    const tables = fc
      .array(valueColumns, { minLength: 1, maxLength: 24, size: 'max' })
      .chain((columns) => tableOf(columns, 150));
    const property = fc.asyncProperty(tables, fc.boolean(), async (table, localInfile) => {
      const db = await database(table);
      await roundTrip(db, localInfile);
      await Promise.all([sourceUrl, target.url].map((url) => sql(`DROP DATABASE ${db}`, url)));
    });
    await fc.assert(property, { seed, numRuns: 30 * effort, endOnFailure: true });
  },
  180_000 * effort,
);

test('so do 1,000 columns of random types, in a table that cannot roll back', async () => {
  const narrow = valueColumns.filter(({ type }) => !/^(GEOMETRY|MEDIUMTEXT|BLOB)/.test(type));
  const [table] = fc.sample(tableOf(fc.sample(narrow, { seed, numRuns: 999 }), 40, 'ENGINE = MyISAM'), {
    seed,
    numRuns: 1,
  });
  const db = await database(table);
  const { index } = findTable(await roundTrip(db, true, undefined, 'per-range'), db, 't');
  expect(index.schema.columns).toHaveLength(1000);
  expect(index.ranges[0].parts[0].rows).toBeGreaterThan(0);
});

test('so do rows over 16 MiB among small ones, with little memory', async () => {
  const sizes = fc.sample(fc.integer({ min: 2 ** 24 - 40, max: 2 ** 24 + 8 }), { seed, numRuns: 2 });
  const rows = sizes.flatMap((size, n) => [
    [2 * n, `REPEAT('a', ${size})`, "'é'"],
    [2 * n + 1, "'b'", 'NULL'],
  ]);
  await roundTrip(
    await database(`CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB, s TEXT); ${insertInto('t', rows)}`),
    true,
    2 ** 20,
  );
});

test('so do originals spread over many pages and parts, and the manifest counts them', async () => {
  const db = await database(`SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, d DATE NOT NULL, s VARCHAR(80));
    INSERT INTO t SELECT i, IF(i % 7 < 2, '0000-00-00', '2020-02-29'), SHA2(i, 256) FROM ${seq(14_000)}`);
  const [table] = readJson(await roundTrip(db, false, 2 ** 19), 'manifest.json').tables;
  expect(table.originals).toBe(4000);
  expect(table.parts).toBeGreaterThan(3);
});

test('a surrogate, which is not valid UTF-8, is readable in Parquet and exact after a restore', async () => {
  const db = await database(`CREATE TABLE t (k VARCHAR(9) COLLATE ucs2_bin PRIMARY KEY);
    INSERT INTO t VALUES ('a'), (x'D83D')`);
  const { url } = await takeSnapshot({ tables: [db] });
  expect(await duck(`SELECT k FROM ${findTable(url, db, 't').glob}`)).toEqual([
    ['a'],
    [expect.stringMatching(/^(\ufffd+|\?)$/)],
  ]);
  await restoreSnapshot({ snapshot: url });
  expect(await storedBytes(target.url, db, 't')).toEqual(['["0061"]', '["D83D"]']);
});

const documented = [
  ['TINYINT(1)', '-128', 'TINYINT', -128],
  ['TINYINT UNSIGNED', '255', 'SMALLINT', 255],
  ['SMALLINT UNSIGNED', '65535', 'INTEGER', 65_535],
  ['MEDIUMINT', '-8388608', 'INTEGER', -8_388_608],
  ['INT UNSIGNED', '4294967295', 'BIGINT', 4_294_967_295n],
  ['BIGINT', '-9223372036854775808', 'BIGINT', -(2n ** 63n)],
  ['BIGINT UNSIGNED', '18446744073709551615', 'DECIMAL(20,0)', '18446744073709551615'],
  ['YEAR', '2155', 'SMALLINT', 2155],
  ['DECIMAL(9,2)', '-0.05', 'DECIMAL(9,2)', '-5'],
  [
    'DECIMAL(38,1)',
    '1234567890123456789012345678901234567.8',
    'DECIMAL(38,1)',
    '12345678901234567890123456789012345678',
  ],
  ['DECIMAL(39,1)', '1.5', 'VARCHAR', '1.5'],
  ['FLOAT', '0.1', 'FLOAT', Math.fround(0.1)],
  ['DOUBLE', '0.1', 'DOUBLE', 0.1],
  ['DATE', "'1969-12-31'", 'DATE', -86_400_000],
  ['DATETIME(3)', "'1970-01-01 00:00:01.5'", 'TIMESTAMP', 1500],
  ['TIMESTAMP', "'1970-01-02 00:00:00'", 'TIMESTAMP WITH TIME ZONE', 86_400_000],
  ['TIME(1)', "'-838:00:00.5'", 'VARCHAR', '-838:00:00.5'],
  ["ENUM('é')", "'é'", 'VARCHAR', 'é'],
  ["SET('a', 'b')", '3', 'VARCHAR', 'a,b'],
  ['JSON', "'[4.0]'", 'VARCHAR', '[4.0]'],
  ['TEXT CHARSET latin1', "'€'", 'VARCHAR', '€'],
  ['BINARY(2)', "x'FF'", 'BLOB', '255,0'],
  ['BIT(1)', '1', 'BOOLEAN', true],
  ['BIT(9)', '257', 'BLOB', '1,1'],
];

test('DuckDB shows the documented types, with field ids, and Arrow reads the same values', async () => {
  const db = await database(`CREATE TABLE t (${documented.map(([type], index) => `c${index} ${type}`).join(', ')});
    ${insertInto('t', [documented.map(([, value]) => value), documented.map(() => 'NULL')])}`);
  const { url } = await takeSnapshot({ tables: [db] });
  const { glob } = findTable(url, db, 't');
  expect((await duck(`DESCRIBE FROM ${glob}`)).map(([, type]) => type)).toEqual(documented.map(([, , type]) => type));
  const ids = await duck(`SELECT field_id::INT FROM parquet_schema(${glob}) WHERE type IS NOT NULL`);
  expect(ids.flat()).toEqual(documented.map((_, index) => index + 1));

  const [table] = readWithArrow(url, db);
  const row = (index) => documented.map((_, column) => table.getChildAt(column).get(index));
  expect(row(0).map((value) => (typeof value === 'object' ? String(value) : value))).toEqual(
    documented.map((entry) => entry[3]),
  );
  expect(row(1)).toEqual(documented.map(() => null));
});

test('every statistic bounds its values, so DuckDB skips row groups by them without losing rows', async () => {
  const columns = {
    i: ['INT', 'n'],
    big: ['BIGINT', 'n * 4294967291'],
    u: ['BIGINT UNSIGNED', '9223372036854775808 + n'],
    small: ['DECIMAL(9,2)', 'n / 100'],
    wide: ['DECIMAL(30,2)', 'n * 1000000000000000000.01'],
    f: ['FLOAT', 'n / 8'],
    d: ['DATE', "'1970-01-01' + INTERVAL n DAY"],
    dt: ['DATETIME(6)', "'1970-01-01' + INTERVAL n SECOND"],
    s: ['TEXT', "CONCAT(REPEAT('é', 29), ELT(1 + (n > 0), 'z', 'ÿ'), LPAD(n + 9000, 5, '0'), REPEAT('😀', 1500))"],
    b: ['VARBINARY(9)', 'UNHEX(LPAD(HEX((n + 6000) * 5), 4, 0))'],
    flag: ['BIT(1)', 'n > 0'],
  };
  const db =
    await database(`CREATE TABLE t (${Object.entries(columns).map(([name, [type]]) => `${name} ${type}`)}, PRIMARY KEY (i));
    INSERT INTO t SELECT ${Object.values(columns).map(([, value]) => value)} FROM (SELECT i - 6000 AS n FROM ${seq(12_000)}) s`);
  const { glob } = findTable((await takeSnapshot({ tables: [db] })).url, db, 't');
  const groups =
    await duck(`SELECT stats_min_value::INT, stats_max_value::INT, data_page_offset::INT FROM parquet_metadata(${glob})
    WHERE path_in_schema = 'i' ORDER BY 1`);
  expect(groups.length).toBeGreaterThan(2);
  expect(groups.map(([min]) => min)).toEqual([-6000, ...groups.slice(0, -1).map(([, max]) => max + 1)]);

  const edges = groups.flatMap(([min, max]) => [min, max]);
  const checks = Object.keys(columns).flatMap((name) =>
    edges.map((edge) => `SELECT '${name}', ${name}::VARCHAR, typeof(${name}) FROM everything WHERE i = ${edge}`),
  );
  const counts = (await duck(`CREATE TEMP TABLE everything AS FROM ${glob}; ${checks.join(' UNION ALL ')}`)).flatMap(
    ([name, value, type]) =>
      ['=', '>='].map((sign) => {
        const where = `WHERE ${name} ${sign} '${value.replaceAll("'", "''")}'::${type}`;
        return `SELECT '${name}' WHERE (SELECT count(*) FROM ${glob} ${where}) <> (SELECT count(*) FROM everything ${where})`;
      }),
  );
  expect(await duck(`CREATE TEMP TABLE everything AS FROM ${glob}; ${counts.join(' UNION ALL ')}`)).toEqual([]);

  // With the first row group destroyed, only a query that skips it can still work.
  const { data } = findTable(glob.slice(1).split('/data/')[0], db, 't');
  const file = `${data}/${readdirSync(data)[0]}`;
  writeFileSync(file, readFileSync(file).fill(0xff, groups[0][2], groups[1][2]));
  expect(await duck(`SELECT sum(i)::INT FROM ${glob} WHERE i > 5997`)).toEqual([[11_997]]);
  await expect(duck(`SELECT sum(i) FROM ${glob} WHERE i < -5997`)).rejects.toThrow();
});

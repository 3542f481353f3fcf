import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { trinoJava } from '../../dist/dev/tools.js';
import { freePorts, startServer } from '../../dist/workers/server-process.js';
import { tempDir, unique } from '../support/stack.ts';

const properties = (values) =>
  Object.entries(values)
    .map(([name, value]) => `${name}=${value}\n`)
    .join('');

/** SQL for a column's distinct values in order, as text. */
const sortedValuesOf = ([column, type]) =>
  `transform(array_sort(array_distinct(array_agg("${column}"))), x -> ${type === 'varbinary' ? 'to_hex(x)' : 'CAST(x AS varchar)'})`;

const literalOf = (text, type) =>
  type === 'varbinary' ? `X'${text}'` : `CAST('${text.replaceAll("'", "''")}' AS ${type})`;

/** A scan costs Trino much, so a column gets three: for its middle value, and for just its least and its greatest. */
function filtersOn([column, type], sortedValues) {
  const values = sortedValues.filter((value) => value !== null && value !== 'NaN');
  const probes = { '=': values[values.length >> 1], '<': values[1], '>': values.at(-2) };
  return Object.entries(probes)
    .filter(([, value]) => value !== undefined)
    .map(([sign, value]) => `"${column}" ${sign} ${literalOf(value, type)}`);
}

/** Each filter is a stage of its statement, and Trino limits those. */
const filtersAtOnce = 24;

/** Trino on loopback, with its Iceberg connector alone. */
export async function startTrino() {
  const [java, folder, [port]] = [trinoJava(), tempDir(), await freePorts(1)];
  const [home, url, { env }] = [join(dirname(java), '../opt/trino-server'), `http://127.0.0.1:${port}`, process];
  for (const inner of ['catalog', 'plugin', 'warehouse']) mkdirSync(join(folder, inner));
  symlinkSync(join(home, 'plugin/iceberg'), join(folder, 'plugin/iceberg'));
  const config = {
    coordinator: true,
    'http-server.http.port': port,
    'discovery.uri': url,
    'node.environment': 'test',
    'node.bind-ip': '127.0.0.1',
    'node.internal-address': '127.0.0.1',
    'http-server.log.enabled': false,
    ...{
      'plugin.dir': join(folder, 'plugin'),
      'catalog.config-dir': join(folder, 'catalog'),
      'query.max-memory-per-node': '512MB',
    },
  };
  const catalog = {
    'connector.name': 'iceberg',
    'iceberg.catalog.type': 'TESTING_FILE_METASTORE',
    'hive.metastore.catalog.dir': `file://${folder}/warehouse`,
    'iceberg.register-table-procedure.enabled': true,
    'hive.s3.endpoint': env.AWS_ENDPOINT_URL_S3,
    'hive.s3.path-style-access': true,
    'hive.s3.ssl.enabled': false,
    'hive.s3.aws-access-key': env.AWS_ACCESS_KEY_ID,
    'hive.s3.aws-secret-key': env.AWS_SECRET_ACCESS_KEY,
  };
  writeFileSync(join(folder, 'config.properties'), properties(config));
  writeFileSync(join(folder, 'catalog/lake.properties'), properties(catalog));

  async function query(body) {
    const headers = {
      'x-trino-user': 'test',
      'x-trino-catalog': 'lake',
      'x-trino-schema': 's',
      'x-trino-time-zone': 'UTC',
    };
    const signal = AbortSignal.timeout(120_000);
    const rows = [];
    for (let page = await fetch(`${url}/v1/statement`, { method: 'POST', headers, body, signal }); ;) {
      const { data = [], error, nextUri } = await page.json();
      if (error) throw new Error(`${body}: ${error.message} ${error.failureInfo?.cause?.message ?? ''}`);
      rows.push(...data);
      if (!nextUri) return rows;
      page = await fetch(nextUri, { headers, signal });
    }
  }
  const flags = [
    '-Xmx2G',
    '-XX:+UseG1GC',
    '-XX:TieredStopAtLevel=1',
    // With that flag Java shrinks its code cache to 48 MB, which the classes that Trino generates can fill.
    '-XX:ReservedCodeCacheSize=256M',
    '-Djdk.attach.allowAttachSelf=true',
    `-Dconfig=${folder}/config.properties`,
  ];
  const server = await startServer(java, [...flags, '-cp', `${home}/lib/*`, 'io.trino.server.TrinoServer'], {
    ready: () => query('CREATE SCHEMA IF NOT EXISTS s'),
    // Trino takes minutes to start while other test files keep the cores busy.
    startLimitMs: 600_000,
  });

  async function register(location) {
    const name = unique('t');
    await query(`CALL system.register_table('s', '${name}', '${location}')`);
    return name;
  }

  /** How many rows a scan with each filter finds. */
  async function countFound(table, filters) {
    const scans = filters.map((filter, nth) => `SELECT ${nth} AS nth FROM ${table} WHERE ${filter}`);
    const found = new Map();
    for (let first = 0; first < scans.length; first += filtersAtOnce) {
      const union = scans.slice(first, first + filtersAtOnce).join(' UNION ALL ');
      for (const [nth, rows] of await query(`SELECT nth, count(*) FROM (${union}) GROUP BY nth`)) found.set(nth, rows);
    }
    return filters.map((_, nth) => found.get(nth) ?? 0);
  }

  return {
    stop: () => server.stop(),
    register,
    query,
    /** Has Trino write what it reads in a table's folder into Parquet files of its own, and returns their quoted glob. */
    async scan(location, { at, where = 'true' } = {}) {
      const name = await register(location);
      const out = tempDir();
      const when = at ? `FOR TIMESTAMP AS OF from_iso8601_timestamp('${at}')` : '';
      await query(
        `CREATE TABLE ${name}_copy WITH (location = 'file://${out}/t', format = 'PARQUET') AS SELECT * FROM ${name} ${when} WHERE ${where}`,
      );
      return { glob: `'${out}/t/data/*.parquet'` };
    },
    /** As `tryFilters` of the other readers. */
    async tryFilters(location, { columns } = {}) {
      const table = await register(location);
      const described = (await query(`DESCRIBE ${table}`)).filter(([name]) => columns?.includes(name) ?? true);
      const [counts] = await query(`SELECT ${described.map(([name]) => `count("${name}")`)} FROM ${table}`);
      const filled = described.filter((_, nth) => counts[nth] > 0);
      const [valuesByColumn] = await query(`SELECT ${filled.map(sortedValuesOf)} FROM ${table}`);
      const filters = filled.flatMap((column, nth) => filtersOn(column, valuesByColumn[nth]));
      const found = await countFound(table, filters);
      const [passing] = await query(`SELECT ${filters.map((filter) => `count_if(${filter})`)} FROM ${table}`);
      return filters.map((filter, nth) => [filter.slice(0, 80), found[nth], passing[nth]]);
    },
  };
}

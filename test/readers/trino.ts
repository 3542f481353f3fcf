import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { trinoJava } from '../../dist/dev/tools.js';
import { freePorts, startServer } from '../../dist/workers/server-process.js';
import { tempDir, unique } from '../support/stack.ts';

const properties = (values) =>
  Object.entries(values)
    .map(([name, value]) => `${name}=${value}\n`)
    .join('');

/** Trino on loopback, with its Iceberg connector alone. */
export async function startTrino() {
  const [java, folder, [port]] = [trinoJava(), tempDir(), await freePorts(1)];
  const [home, url, { env }] = [join(dirname(java), '../opt/trino-server'), `http://127.0.0.1:${port}`, process];
  for (const inner of ['catalog', 'plugin', 'warehouse']) mkdirSync(join(folder, inner));
  symlinkSync(join(home, 'plugin/iceberg'), join(folder, 'plugin/iceberg'));
  const config = {
    ...{ coordinator: true, 'http-server.http.port': port, 'discovery.uri': url, 'node.environment': 'test' },
    ...{ 'node.bind-ip': '127.0.0.1', 'node.internal-address': '127.0.0.1', 'http-server.log.enabled': false },
    ...{
      'plugin.dir': join(folder, 'plugin'),
      'catalog.config-dir': join(folder, 'catalog'),
      'query.max-memory-per-node': '512MB',
    },
  };
  const catalog = {
    ...{ 'connector.name': 'iceberg', 'iceberg.catalog.type': 'TESTING_FILE_METASTORE' },
    ...{ 'hive.metastore.catalog.dir': `file://${folder}/warehouse`, 'iceberg.register-table-procedure.enabled': true },
    ...{ 'hive.s3.endpoint': env.AWS_ENDPOINT_URL_S3, 'hive.s3.path-style-access': true, 'hive.s3.ssl.enabled': false },
    ...{ 'hive.s3.aws-access-key': env.AWS_ACCESS_KEY_ID, 'hive.s3.aws-secret-key': env.AWS_SECRET_ACCESS_KEY },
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
    '-Djdk.attach.allowAttachSelf=true',
    `-Dconfig=${folder}/config.properties`,
  ];
  const server = await startServer(java, [...flags, '-cp', `${home}/lib/*`, 'io.trino.server.TrinoServer'], {
    ready: () => query('CREATE SCHEMA IF NOT EXISTS s'),
  });

  return {
    stop: () => server.stop(),
    /** Has Trino write what it reads in a table's folder into Parquet files of its own, and returns their quoted glob. */
    async scan(location, { at, where = 'true' } = {}) {
      const [name, out] = [unique('t'), tempDir()];
      await query(`CALL system.register_table('s', '${name}', '${location}')`);
      const when = at ? `FOR TIMESTAMP AS OF from_iso8601_timestamp('${at}')` : '';
      await query(
        `CREATE TABLE ${name}_copy WITH (location = 'file://${out}/t', format = 'PARQUET') AS SELECT * FROM ${name} ${when} WHERE ${where}`,
      );
      return { glob: `'${out}/t/data/*.parquet'` };
    },
  };
}

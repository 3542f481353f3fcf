import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { serverProgram } from '../../dist/dev/tools.js';
import { cases, withGlobals } from '../support/cases.ts';
import { rangesnapJson, startWorker } from '../support/cli.ts';
import { database, orders, ownMysql, sql } from '../support/mysql.ts';
import { expectSameRows } from '../support/read-back.ts';
import { expectSameDatabase, tablesOf } from '../support/round-trip.ts';
import { client } from '../support/runs.ts';
import { s3Prefix, tempDir, unique } from '../support/stack.ts';
import { forMariadb } from './mariadb.ts';
import { checkTripwire } from './tripwire.ts';

const vectors = `CREATE TABLE t (id INT PRIMARY KEY, v VECTOR(3));
  INSERT INTO t VALUES (1, STRING_TO_VECTOR('[1.5, -0, 3e38]')), (2, NULL)`;
const addresses = `CREATE TABLE t (id UUID PRIMARY KEY, a INET6, b INET4);
  INSERT INTO t SELECT UUID(), CONCAT('2001:db8::', HEX(seq)), IF(seq % 2, '10.0.0.1', NULL) FROM seq_1_to_300;
  CREATE TABLE u (a INET6 PRIMARY KEY); INSERT INTO u VALUES ('::'), ('::1'), ('::ffff:10.0.0.1'), ('fe80::1')`;

describe.each([
  ['mysql-8.0', /^8\.0\./, []],
  ['mysql-8.4', /^8\.4\./, []],
  ['mysql-9', /^9\./, [{ name: 'VECTOR', setup: vectors, globals: [] }]],
  ['mariadb', /MariaDB/, [{ name: 'UUID and INET6', setup: addresses, globals: [] }]],
])('%s', (flavour, version, ownCases) => {
  let source, target, worker;
  beforeAll(async () => {
    const program = serverProgram(flavour);
    const args = ['--log-bin=binlog', '--binlog-format=ROW', '--max-allowed-packet=64M'];
    [source, target] = await Promise.all([ownMysql(args, program), ownMysql(args, program)]);
    worker = await startWorker({ env: { RANGESNAP_SOURCE: source.url, RANGESNAP_TARGET: target.url } });
  });
  afterAll(() => Promise.all([worker?.stop(), source?.stop(), target?.stop()]));

  const run = (type, input) =>
    client.workflow.execute(type, {
      workflowId: unique('run'),
      taskQueue: worker.taskQueue,
      args: [{ ...input, retryWindow: 0 }],
    });

  async function roundTrip(db, to, ranges, globals) {
    const result = await withGlobals(source.url, globals, () =>
      run('snapshot', { tables: [db], to, ranges, minRangeRows: 1 }),
    );
    for (const table of await tablesOf(source.url, db)) await expectSameRows(result.url, db, table, source.url);
    for (const localInfile of ['ON', 'OFF']) {
      const restore = () => run('restore', { snapshot: result.url, replace: true });
      await withGlobals(target.url, [...globals, `local_infile=${localInfile}`], restore);
      await expectSameDatabase([source.url, db], [target.url, db]);
    }
    return result;
  }

  test('is that server, and splits a table evenly into S3', async () => {
    expect((await sql('SELECT VERSION()', source.url))[0][0]).toMatch(version);
    const db = await orders(100_000, source.url);
    expect((await roundTrip(db, s3Prefix(), 8, [])).ranges).toBe(8);
    const plan = ['plan', db, '--ranges', '8', '--min-range-rows', '1', '--exact'];
    expect((await rangesnapJson(plan, { env: { RANGESNAP_SOURCE: source.url } })).tables[0].skew).toBeLessThan(1.25);
  });

  test('a large range of text keys ends at its tripwire', () => checkTripwire(source.url));

  test.each([...ownCases, ...cases])('$name', async (one) => {
    const { setup, globals } = flavour === 'mariadb' ? forMariadb(one) : one;
    await roundTrip(await database(setup, source.url), tempDir(), 3, globals);
  });
});

import { afterAll, expect, test } from '@jest/globals';
import { serverProgram } from '../../dist/dev/tools.js';
import { copiedRun } from '../support/engine.ts';
import { borrowMysql, database, ownMysql, replicate, sql } from '../support/mysql.ts';
import { expectSameRows } from '../support/read-back.ts';
import { table } from '../support/sealing.ts';

const servers = [];
afterAll(() => Promise.all(servers.map((server) => server.stop())));

test('on MySQL 9, the cascades that InnoDB carries out for an older primary are followed by value', async () => {
  const options = {
    program: serverProgram('mysql-9'),
    args: ['--server-id=909', '--gtid-mode=OFF'],
    durability: 'none',
  };
  servers.push(await borrowMysql(), await ownMysql(options));
  const [primary, replica] = servers;
  const caughtUp = await replicate(primary, replica);
  const setup = table('a') + table('b', 100, 'FOREIGN KEY (n) REFERENCES a (id) ON DELETE CASCADE');
  const db = await database(setup, primary.url);
  await caughtUp();
  process.env.RANGESNAP_SOURCE = replica.url;
  const run = await copiedRun({ tables: [db] });
  await sql(`DELETE FROM ${db}.a WHERE id = 1`, primary.url);
  await caughtUp();
  const { url, notes } = await run.finish();
  expect([await expectSameRows(url, db, 'b', replica.url), notes]).toEqual([99, []]);
});

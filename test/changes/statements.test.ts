import { expect, test } from '@jest/globals';
import { takeRefresh, takeSnapshot } from '../support/engine.ts';
import { borrowMysql, replicate, sql } from '../support/mysql.ts';
import { table, useOwnSource } from '../support/sealing.ts';
import { tempDir, unique } from '../support/stack.ts';
import { testHeartbeats, testListedDatabases } from '../support/statements.ts';

const source = useOwnSource();
testListedDatabases(source);
testHeartbeats(source, false);

test('a replica lists what its own triggers wrote', async () => {
  const [primary, other, to] = [await borrowMysql(), unique('other'), tempDir()];
  try {
    await source.sql('SET GLOBAL binlog_format = MIXED');
    const caughtUp = await replicate(primary, source);
    const write = async (text) => (await sql(`SET binlog_format = STATEMENT; ${text}`, primary.url), caughtUp());
    await write(`CREATE DATABASE ${other}; CREATE TABLE ${other}.u (n INT); CREATE TABLE ${other}.w (n INT)`);
    const db = await source.database(table('t'));
    await source.sql(`CREATE TRIGGER ${other}.g AFTER INSERT ON ${other}.u FOR EACH ROW UPDATE ${db}.t SET n = -1`);
    await takeSnapshot({ tables: [db], to });
    await write(`INSERT INTO ${other}.w VALUES (1)`);
    expect(await takeRefresh({ destination: to, ifChanged: true })).toBeUndefined();
    await write(`INSERT INTO ${other}.u VALUES (1)`);
    const result = await takeRefresh({ destination: to, ifChanged: true });
    await source.expectSame(result, db);
    expect(result.notes).toEqual([expect.stringContaining('an INSERT that used the databases')]);
  } finally {
    await source.sql('STOP REPLICA; SET GLOBAL binlog_format = ROW');
    primary.stop();
  }
});

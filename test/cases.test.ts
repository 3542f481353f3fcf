import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { cases } from './support/cases.ts';
import { takeSnapshot } from './support/engine.ts';
import { database, ownMysql, sql } from './support/mysql.ts';
import { expectSameRows } from './support/read-back.ts';

// Some cases change global settings, so they have a server to themselves.
let server;
beforeAll(async () => {
  server = await ownMysql();
  process.env.RANGESNAP_SOURCE = server.url;
});
afterAll(() => server?.stop());

test.each(cases)('$name: DuckDB reads what MySQL holds', async ({ name, setup, globals }) => {
  const db = await database(setup, server.url);
  for (const setting of globals) await sql(`SET GLOBAL ${setting}`, server.url);
  const result = await takeSnapshot({ tables: [db], ranges: 16, minRangeRows: 1 }).finally(async () => {
    for (const setting of globals) await sql(`SET GLOBAL ${setting.split('=')[0]} = DEFAULT`, server.url);
  });

  let rows = 0;
  for (const [table] of await sql(`SHOW TABLES IN ${db}`, server.url)) {
    rows += await expectSameRows(result.url, db, table, server.url);
  }
  expect(result).toMatchObject({ rows, sourceRowsRead: rows });
  // With more ranges on offer than rows, every odd key becomes a boundary.
  if (name.startsWith('key-') && !name.includes('nullable')) expect(result.ranges).toBe(rows);
});

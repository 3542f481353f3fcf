import { afterAll, beforeAll } from '@jest/globals';
import { copiedRun } from './engine.ts';
import { borrowMysql, database, seq, sql } from './mysql.ts';
import { expectSameRows } from './read-back.ts';
import { restoreSnapshot, tablesOf } from './round-trip.ts';
import { unique } from './stack.ts';
import { startMysqlProxy } from './tcp-proxy.ts';

/** SQL for a table of this many rows. */
export const table = (name, rows = 100, more = '') =>
  `CREATE TABLE ${name} (id INT PRIMARY KEY, n INT, note TEXT${more && `, ${more}`});
   INSERT INTO ${name} (id, n, note) SELECT i, i, SHA2(i, 256) FROM ${seq(rows)}; ANALYZE TABLE ${name};`;

/** A server that one test file has to itself, as the default source behind a proxy, since what one test logs can dirty another's tables. */
export function useOwnSource(obtain = borrowMysql) {
  const source = {
    sql: (statements) => sql(statements, source.url),
    database: (statements) => database(statements, source.url),
    async expectSame({ url }, db) {
      for (const name of await tablesOf(source.url, db)) await expectSameRows(url, db, name, source.url);
    },
    /** Restores a snapshot's database under another name, which it returns with the result. */
    async restored(snapshot, db, input = {}) {
      const copy = unique('copy');
      process.env.RANGESNAP_TARGET = source.url;
      return { copy, ...(await restoreSnapshot({ snapshot, rename: [`${db}=${copy}`], ...input })) };
    },
    /** Copies a new database, changes it, seals it, and expects the snapshot to equal it. */
    async sealAfter(setup, changes, input = {}, memory = undefined) {
      const db = await source.database(setup);
      const run = await copiedRun({ tables: [db], ...input }, memory);
      await source.sql(`USE ${db}; ${changes.replaceAll('$db', db)}`);
      const result = await run.finish();
      await source.expectSame(result, db);
      return { ...result, db, notes: result.notes.map((note) => note.replaceAll(`${db}.`, '')) };
    },
  };
  beforeAll(async () => {
    Object.assign(source, await obtain());
    source.proxy = await startMysqlProxy(source.url);
    process.env.RANGESNAP_SOURCE = source.proxy.url;
  });
  afterAll(() => (source.proxy?.stop(), source.stop?.()));
  return source;
}

import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { cases, checkChanges, withGlobals } from '../support/cases.ts';
import { takeSnapshot } from '../support/engine.ts';
import { borrowMysql, database, sql, withoutTls } from '../support/mysql.ts';
import { expectSameRows } from '../support/read-back.ts';
import { expectSameDatabase, restoreSnapshot, tablesOf } from '../support/round-trip.ts';

// Some cases change global settings, so they have servers to themselves.
let source, target;
beforeAll(async () => {
  [source, target] = await Promise.all([borrowMysql(), borrowMysql()]);
  Object.assign(process.env, { RANGESNAP_SOURCE: withoutTls(source.url), RANGESNAP_TARGET: withoutTls(target.url) });
});
afterAll(() => Promise.all([source?.stop(), target?.stop()]));

test.each(cases)(
  '$name: DuckDB reads what MySQL holds, and a restore gives the same bytes',
  async ({ name, setup, globals }) => {
    const db = await database(setup, source.url);
    const result = await withGlobals(source.url, globals, () =>
      takeSnapshot({ tables: [db], ranges: 16, minRangeRows: 1 }),
    );

    let rows = 0;
    for (const table of await tablesOf(source.url, db)) rows += await expectSameRows(result.url, db, table, source.url);
    expect(result).toMatchObject({ rows, sourceRowsRead: rows });
    // With more ranges on offer than rows, every odd key becomes a boundary.
    if (name.startsWith('key-') && !name.includes('nullable')) expect(result.ranges).toBe(rows);

    for (const localInfile of ['ON', 'OFF']) {
      await withGlobals(target.url, [...globals, `local_infile=${localInfile}`], () =>
        restoreSnapshot({ snapshot: result.url }),
      );
      await expectSameDatabase([source.url, db], [target.url, db]);
      await sql(`DROP DATABASE ${db}`, target.url);
    }
  },
);

test.each(cases.filter(({ changes }) => changes))('$name: a seal and a refresh both catch the changes', (one) =>
  checkChanges(source.url, one),
);

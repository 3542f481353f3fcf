import { readdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { openSide } from '../../engine/repository/diff.ts';
import { findSnapshot } from '../../engine/repository/find-snapshot.ts';
import { matchRows } from '../../engine/repository/match-rows.ts';
import { openStore } from '../../engine/store/destination.ts';
import { rangesnap, rangesnapJson } from '../support/cli.ts';
import { layouts, takeMirror, takeRefresh, takeSnapshot } from '../support/engine.ts';
import { duck } from '../support/read-back.ts';
import { table, useOwnSource } from '../support/sealing.ts';
import { s3Prefix, tempDir } from '../support/stack.ts';

const source = useOwnSource();
const counts = ({ tables }) =>
  Object.fromEntries(tables.map((one) => [one.table, [one.inserted, one.updated, one.deleted]]));
const noServer = { env: { RANGESNAP_SOURCE: '', TEMPORAL_ADDRESS: '' } };

describe.each(layouts)('of %s', (_, { take }) => {
  test('diff counts and writes the rows that differ, and reads no file that both snapshots have', async () => {
    const db = await source.database(`${table('t', 4000)} ${table('same')} ${table('gone', 3)} ${table('wider', 5)}
      CREATE TABLE loose (n INT); INSERT INTO loose VALUES (1), (1), (2), (NULL)`);
    const [to, out] = [tempDir(), tempDir()];
    const first = await take({ tables: [db], to, ranges: 4, minRangeRows: 100 });
    const parts = (name) =>
      readdirSync(to, { recursive: true }).filter((file) => file.includes(`/${name}/`) && file.endsWith('.parquet'));
    await source.sql(`USE ${db}; UPDATE t SET n = n + 1 WHERE id = 2; DELETE FROM t WHERE id = 9`);
    const old = await takeRefresh({ destination: to });
    await source.sql(`USE ${db}; UPDATE t SET note = NULL WHERE id IN (1, 2); DELETE FROM t WHERE id IN (3, 4, 5); INSERT INTO t VALUES (-1, 0, 'new');
      UPDATE t SET n = 0 WHERE id = 6; UPDATE t SET n = 6 WHERE id = 6; UPDATE loose SET n = 3 WHERE n = 1 LIMIT 1; DROP TABLE gone;
      ALTER TABLE wider MODIFY n DECIMAL(12,3), ADD more INT; UPDATE wider SET n = 7 WHERE id = 1; CREATE TABLE fresh SELECT 1 AS n`);
    const now = await takeRefresh({ destination: to });
    for (const file of [...parts('same'), ...parts('t').filter((file) => /\b0000[123]-\d{5}-/.test(file))])
      rmSync(join(to, file));

    const diff = await rangesnap(['diff', old.url, now.url, '--out', out, '--json'], noServer);
    expect(counts(diff.json)).toEqual({
      t: [1, 2, 3],
      loose: [1, 0, 1],
      gone: [0, 0, 3],
      wider: [0, 1, 0],
      fresh: [1, 0, 0],
    });
    expect(diff.stderr).toBe(
      `Note: ${db}.wider: the type of n changed, which may count as an update.\nNote: ${db}.wider: only one snapshot has more, which is not compared.\n`,
    );
    const written = (files) => duck(`SELECT id, n, note IS NULL FROM '${out}/${db}/t/${files}*.parquet' ORDER BY id`);
    expect(await Promise.all(['old/updated', 'new/updated', 'old/deleted', 'new/inserted'].map(written))).toEqual([
      [
        [1, 1, false],
        [2, 3, false],
      ],
      [
        [1, 1, true],
        [2, 3, true],
      ],
      [
        [3, 3, false],
        [4, 4, false],
        [5, 5, false],
      ],
      [[-1, 0, false]],
    ]);
    expect(counts(await rangesnapJson(['diff', to, first.url, `${db}.t`], noServer))).toEqual({ t: [4, 2, 1] });
    expect(await rangesnap(['diff', old.url, now.url, '--out', out])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('is not empty'),
    });
    expect(await rangesnap(['diff', old.url, now.url, 'shop'])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('matches no table'),
    });
  });
});

test('rows that do not fit in memory are matched through temporary files, across layouts and boundaries', async () => {
  const db = await source.database(table('t', 20_000));
  const open = async ({ url, id }) => {
    const store = await openStore(dirname(url));
    const { manifest } = await findSnapshot(store, id);
    return openSide({ store, manifest }, manifest.tables[0]);
  };
  const old = await open(await takeSnapshot({ tables: [db], ranges: 3, minRangeRows: 100 }));
  await source.sql(
    `USE ${db}; UPDATE t SET n = -n - 1 WHERE id % 10 = 0; UPDATE t SET id = -id WHERE id % 100 = 1; DELETE FROM t WHERE id % 1000 = 2`,
  );
  const now = await open(await takeMirror({ tables: [db], to: s3Prefix(), ranges: 5, minRangeRows: 100 }));
  for (const memory of [2 ** 17, 2 ** 28]) {
    expect(await matchRows(old, now, memory)).toMatchObject({ inserted: 200, updated: 2000, deleted: 220 });
  }
});

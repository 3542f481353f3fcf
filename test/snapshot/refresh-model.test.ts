import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { prune } from '../../engine/repository/prune.ts';
import { DirectoryStore } from '../../engine/store/directory.ts';
import { effort, seed } from '../support/arbitrary.ts';
import { dice, openBank } from '../support/bank.ts';
import { startWorker } from '../support/cli.ts';
import { giveUpOn } from '../support/lost-worker.ts';
import { database, sourceUrl, sql } from '../support/mysql.ts';
import { expectSameRows, readJson } from '../support/read-back.ts';
import { tablesOf } from '../support/round-trip.ts';
import { client, kept, smallParts, startRun } from '../support/runs.ts';
import { table } from '../support/sealing.ts';
import { tempDir, unique } from '../support/stack.ts';
import { startMysqlProxy } from '../support/tcp-proxy.ts';

function fingerprint(folder) {
  const files = readdirSync(folder, { recursive: true }).filter((file) => statSync(join(folder, file)).isFile());
  return files.sort().map(
    (file) =>
      `${file} ${createHash('sha256')
        .update(readFileSync(join(folder, file)))
        .digest('hex')}`,
  );
}

test.each(Array.from({ length: effort }, (_, nth) => seed + nth))(
  'through writes, DDL, prunes and killed workers, each refresh equals the source and changes no earlier one: seed %i',
  async (seed) => {
    const roll = dice(seed);
    const [db, destination, proxy] = [
      await database(`${table('t', 3000)} ${table('u', 300)}`),
      tempDir(),
      kept(await startMysqlProxy()),
    ];
    // Its writers never stop, so every refresh runs under live writes.
    const bank = await openBank(seed, undefined, 100);
    const options = { taskQueue: unique('queue'), args: smallParts(2), env: { RANGESNAP_SOURCE: proxy.url } };
    let worker = kept(await startWorker(options));
    const snapshots = new Map();

    async function check(handle) {
      const { url, id } = await handle.result();
      const tables = await tablesOf(sourceUrl, db);
      expect(readJson(url, 'manifest.json').tables).toHaveLength(tables.length + 3);
      for (const name of tables) await expectSameRows(url, db, name);
      const { found, expected } = await bank.audit(url);
      expect(found).toEqual(expected);
      for (const [earlier, files] of snapshots) expect(fingerprint(join(destination, earlier))).toEqual(files);
      snapshots.set(id, fingerprint(url));
    }
    const refresh = async (workflowId = unique('run')) =>
      check(
        await client.workflow.start('refresh', {
          workflowId,
          taskQueue: worker.taskQueue,
          args: [{ destination }],
        }),
      );
    const onTable = (statement) => async () => {
      const tables = await tablesOf(sourceUrl, db);
      await sql(`USE ${db}; ${statement().replaceAll('$', tables[roll(tables.length)])}`);
    };
    const some = () => `id % ${3 + roll(200)} = ${roll(3)}`;
    const writes = [
      onTable(() => `UPDATE $ SET n = ${roll(1e6)} WHERE ${some()}`),
      onTable(() => `DELETE FROM $ WHERE ${some()}`),
      onTable(() => `UPDATE IGNORE $ SET id = id + ${roll(5000)} WHERE ${some()}`),
      onTable(() => `INSERT IGNORE INTO $ (id, n) SELECT ${roll(9000)} + id, 0 FROM $ LIMIT ${roll(2000)}`),
    ];
    const ddl = [
      onTable(() => `ALTER TABLE $ ADD c${roll(1e9)} INT DEFAULT 3 FIRST`),
      onTable(() => `TRUNCATE $; INSERT INTO $ (id) VALUES (1), (2)`),
      onTable(() => `RENAME TABLE $ TO r${roll(1e9)}`),
      onTable(() => `DROP TABLE $; ${table(`n${roll(1e9)}`, 500)}`),
      onTable(() => table(`n${roll(1e9)}`, 50)),
    ];
    async function pruneSome() {
      const { removed } = await prune(new DirectoryStore(destination), { destination, keep: 1 + roll(3) });
      for (const { id } of removed)
        expect([snapshots.delete(id), existsSync(join(destination, id))]).toEqual([true, false]);
    }
    function killedRefresh() {
      const moment = [/binlog_checksum[^]*$/, /LIMIT 0\) UNION/, /UTC_TIMESTAMP/][roll(3)];
      const workflowId = unique('run');
      proxy.hold(moment, async () => {
        await worker.stop();
        await giveUpOn(worker, workflowId);
        worker = kept(await startWorker(options));
      });
      return refresh(workflowId);
    }

    await check(await startRun(worker, { tables: [db, bank.db], to: destination, ranges: 2, minRangeRows: 100 }));
    const steps = [
      ...Array(15).fill(writes),
      ...Array(5).fill(ddl),
      ...Array(7).fill([refresh]),
      [pruneSome],
      [pruneSome],
      [killedRefresh],
    ];
    while (steps.length > 0) {
      const [choices] = steps.splice(roll(steps.length), 1);
      await choices[roll(choices.length)]();
    }
    await refresh();
    await Promise.all([bank.close(), worker.stop()]);
  },
);

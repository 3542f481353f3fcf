import { expect } from '@jest/globals';
import { swapIn, undoSwap, verifyRestore } from '../../engine/restore/finish.ts';
import { takeSnapshot } from '../support/engine.ts';
import { database, sql } from '../support/mysql.ts';
import { beginRestore, expectSameDatabase, tablesOf } from '../support/round-trip.ts';
import { startMysqlProxy } from '../support/tcp-proxy.ts';

/** A restore that replaces nothing is committed by its first batch, and is completed after the second has failed. */
export async function checkSwapBatches(sourceUrl, targetUrl) {
  const plain = Array.from({ length: 100 }, (_, index) => `CREATE TABLE t${100 + index} (id INT PRIMARY KEY);`);
  const db = await database(
    `${plain.join(' ')} CREATE TABLE z (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t100 (id));
     CREATE TABLE a (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES z (id));
     CREATE TRIGGER doubled BEFORE INSERT ON z FOR EACH ROW SET NEW.id = 2 * NEW.id`,
    sourceUrl,
  );
  const proxy = await startMysqlProxy(targetUrl);
  Object.assign(process.env, { RANGESNAP_SOURCE_MANY: sourceUrl, RANGESNAP_TARGET_MANY: proxy.url });
  const { url } = await takeSnapshot({ tables: [db], source: 'many' });
  const run = await beginRestore({ snapshot: url, target: 'many', objects: true });
  await run.load();
  await run.step(verifyRestore);

  proxy.hold(/RENAME TABLE .*`t199`/, () => sql(`CREATE TABLE ${db}.t199 (obstacle INT)`, targetUrl));
  const reports = [];
  const swapping = run.step(swapIn, (report) => reports.push(report));
  await expect(swapping).rejects.toThrow('Some of the restored tables are in place');
  expect(reports).toEqual([{ tablesDone: 100, tables: 102 }]);
  expect(await run.step(undoSwap)).toBe('committed');
  expect(await tablesOf(targetUrl, db)).toEqual(expect.arrayContaining(['a', 't198']));

  await sql(`DROP TABLE ${db}.t199`, targetUrl);
  // A resumed restore verifies again before it swaps, and here finds some of its tables already in place.
  await run.step(verifyRestore);
  await run.step(swapIn, (report) => reports.push(report));
  expect(reports.at(-1)).toEqual({ tablesDone: 102, tables: 102 });
  await run.finish();
  await expectSameDatabase([sourceUrl, db], [targetUrl, db]);
  await sql(`USE ${db}; INSERT INTO t100 VALUES (2); INSERT INTO z VALUES (1); INSERT INTO a VALUES (2)`, targetUrl);
  await expect(sql(`INSERT INTO ${db}.a VALUES (1)`, targetUrl)).rejects.toThrow('foreign key constraint');
  proxy.stop();
}

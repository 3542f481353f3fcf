import { expect } from '@jest/globals';
import { withGlobals } from './cases.ts';
import { beginRun, takeRefresh } from './engine.ts';
import { connect } from './mysql.ts';
import { duck, findTable } from './read-back.ts';
import { table } from './sealing.ts';
import { tempDir, until } from './stack.ts';

/** Forces commits that are logged but not yet visible at a snapshot's floor, and at its ceiling. */
export async function checkGap(source) {
  const [db, to] = [await source.database(table('t')), tempDir()];
  const writer = await connect(source.url);
  const valueIn = async ({ url }, id) =>
    (await duck(`SELECT n FROM read_parquet(${findTable(url, db, 't').glob}) WHERE id = ${id}`))[0][0];
  /** Returns once the update has been written to the log, which then waits a second before it commits. */
  async function startCommit(id) {
    const done = writer.query(`UPDATE ${db}.t SET n = -1 WHERE id = ${id}`);
    const isCommitting = ([, , , , , , state, info]) =>
      info?.startsWith('UPDATE') && state === 'waiting for handler commit';
    await until('the commit to begin', async () => (await source.sql('SHOW PROCESSLIST')).some(isCommitting));
    expect(await source.sql(`SELECT n FROM ${db}.t WHERE id = ${id}`)).toEqual([[String(id)]]);
    return { done };
  }

  await withGlobals(source.url, ['sync_binlog=1', 'binlog_group_commit_sync_delay=1000000'], async () => {
    const atFloor = await startCommit(1);
    const run = await (await beginRun({ tables: [db], to })).copy();
    await atFloor.done;
    // The seal's floor is taken by then, so this commit lies between that and the ceiling.
    let atCeiling;
    source.proxy.hold(/START TRANSACTION READ ONLY/, async () => (atCeiling = await startCommit(2)));
    const result = await run.finish();
    await atCeiling.done;
    expect([await valueIn(result, 1), await valueIn(result, 2), result.work.dirtyKeys]).toEqual([-1, 2, 1]);
    expect(await valueIn(await takeRefresh({ destination: to }), 2)).toBe(-1);
  });
  await writer.end();
}

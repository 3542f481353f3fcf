import { beforeAll, expect, test } from '@jest/globals';
import { startShortHistories } from '../../dist/dev/short-histories.js';
import { startWorker } from '../support/cli.ts';
import { orders } from '../support/mysql.ts';
import { clientAt, expectExact, failureOf, historiesOf, kept, progressWhen, startRun } from '../support/runs.ts';
import { startS3Proxy } from '../support/s3-proxy.ts';
import { s3Prefix } from '../support/stack.ts';

// A parent that continues as new while one of its ranges is slow.

const [rows, ranges] = [2000, 12];
let db, s3, via, worker;
beforeAll(async () => {
  const { address } = kept(await startShortHistories(50));
  [db, s3, via] = [await orders(rows), kept(await startS3Proxy()), clientAt(address)];
  worker = kept(await startWorker({ args: ['--threads', '8'], env: { ...s3.env, TEMPORAL_ADDRESS: address } }));
});

/** Starts a run whose first range cannot end, and returns once all the others have. */
async function withSlowRange() {
  const to = s3Prefix();
  const slow = s3.hold(new RegExp(`^PUT .*${to.split('/').at(-1)}/.*parts/00000-`));
  const handle = await startRun(worker, { tables: [db], to, ranges, minRangeRows: 1, parallel: 3 }, via);
  await progressWhen(handle, 'the other ranges', (now) => now.ranges.done === ranges - 1);
  const { parents, children } = await historiesOf(handle, via);
  expect(parents.length).toBeGreaterThan(1);
  return {
    handle,
    slow,
    child: via.workflow.getHandle(children.find(({ workflowId }) => workflowId.includes('/1-')).workflowId),
  };
}

const statusOf = async (handle) => (await handle.describe()).status.name;

test.concurrent('the others go on meanwhile, and the slow one is neither started nor read again', async () => {
  const { handle, slow } = await withSlowRange();
  await slow.release();
  const result = await handle.result();
  expect(result).toMatchObject({ ranges, rows, sourceRowsRead: rows });
  expect((await historiesOf(handle, via)).children).toHaveLength(ranges);
  await expectExact(result.url, db);
});

test.concurrent('a pause still stops it, and an unpause copies it', async () => {
  const { handle, slow, child } = await withSlowRange();
  await handle.executeUpdate('pause');
  expect(await statusOf(child)).toBe('CANCELLED');
  slow.drop();
  await handle.executeUpdate('unpause');
  await expectExact((await handle.result()).url, db);
});

test.concurrent('a cancellation waits for it to stop', async () => {
  const { handle, child } = await withSlowRange();
  await handle.cancel();
  await failureOf(handle);
  expect([await statusOf(handle), await statusOf(child)]).toEqual(['CANCELLED', 'CANCELLED']);
});

test.concurrent.each([
  ['terminated', (handle) => handle.terminate()],
  [
    'deleted',
    ({ workflowId }) =>
      via.workflowService.deleteWorkflowExecution({ namespace: 'default', workflowExecution: { workflowId } }),
  ],
])('it stops by itself once its parent is %s', async (_, end) => {
  const { handle, child } = await withSlowRange();
  await end(handle);
  expect((await failureOf(child)).message).toBe('The run that this job belongs to has ended.');
});

import { beforeAll, expect, test } from '@jest/globals';
import { startShortHistories } from '../../dist/dev/short-histories.js';
import { clientAt, failureOf, historiesOf, kept, progressWhen, startRun } from '../support/runs.ts';
import { bigRows, smallRows, useShops } from '../support/shop.ts';
import { until } from '../support/stack.ts';

let address, client;
beforeAll(async () => {
  ({ address } = kept(await startShortHistories(60)));
  client = clientAt(address);
});
const rig = useShops(() => ({ TEMPORAL_ADDRESS: address }));

test('a parent that continues as new starts each job once, and keeps its counts and its failures', async () => {
  const shop = await rig.shop(['a', 'b']);
  const input = { ...shop.input, ranges: 10, minRangeRows: 200, parallel: 2 };
  // The large table's ranges come first, and all fail, so failures are carried through several runs.
  const handle = await shop.revoking(['big', 'b'], () => startRun(rig.worker, input, client));
  const waiting = await progressWhen(handle, 'only failures to be left', (now) => now.retryDeadline);
  expect(waiting).toMatchObject({ rows: smallRows, ranges: { total: 12, done: 1, failed: 11 } });
  expect(waiting.failures).toHaveLength(10);

  await Promise.all([shop.grant('big'), shop.grant('b')]);
  expect(await handle.executeUpdate('retryFailed')).toBe(11);
  const result = await handle.result();
  const rows = bigRows + 2 * smallRows;
  expect(result).toMatchObject({ id: waiting.id, ranges: 12, rows, sourceRowsRead: rows });
  expect(await handle.query('progress')).toMatchObject({ rows, ranges: { total: 12, done: 12, failed: 0 } });
  await shop.expectExact(result.url);

  const { parents, children } = await historiesOf(handle, client);
  expect(parents.length).toBeGreaterThan(2);
  expect(children).toHaveLength(2 * 11);
  expect((await handle.describe()).memo.resume).toContain(`--resume ${result.id}`);
});

test('a run that a Schedule started does not wait for a retry after it has continued as new', async () => {
  const shop = await rig.shop();
  const args = [{ ...shop.input, ranges: 8, minRangeRows: 200, parallel: 2 }];
  const action = { type: 'startWorkflow', workflowType: 'snapshot', taskQueue: rig.worker.taskQueue, args };
  const schedule = await shop.revoking(['big'], () =>
    client.schedule.create({ scheduleId: 'nightly', spec: {}, state: { triggerImmediately: true }, action }),
  );
  const acted = await until('the Schedule to act', async () => (await schedule.describe()).info.recentActions[0]);
  const { workflowId, firstExecutionRunId } = acted.action.workflow;
  const handle = client.workflow.getHandle(workflowId);
  expect((await failureOf(handle)).message).toMatch(/^8 ranges failed/);
  expect((await handle.describe()).runId).not.toBe(firstExecutionRunId);
});

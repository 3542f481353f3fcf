import { expect, test } from '@jest/globals';
import { rangesnap, rangesnapJson, startRangesnap, temporal } from '../support/cli.ts';
import { client, expectNoManifest, failureOf, kept, progressWhen, resumeAsPrinted } from '../support/runs.ts';
import { bigRows, smallRows, useShops } from '../support/shop.ts';
import { unique, until } from '../support/stack.ts';

const rig = useShops();

const onlyFailuresLeft = (handle) => progressWhen(handle, 'only failures to be left', (now) => now.retryDeadline);

function command(args, env) {
  const started = startRangesnap(args, { env });
  kept({ stop: () => started.child.kill('SIGKILL') });
  return started;
}

test("a revoked grant fails one range, and Temporal's CLI has only that one read again", async () => {
  const shop = await rig.shop();
  const handle = await shop.revoking(['small'], shop.start);
  const progress = await onlyFailuresLeft(handle);
  expect(progress).toMatchObject({
    rows: bigRows,
    ranges: { total: 5, done: 4, running: 0, failed: 1 },
    failures: [{ range: `${shop.db}.small range 1 of 1`, cause: expect.stringContaining('SELECT command denied') }],
  });
  expect(Math.round((Date.parse(progress.retryDeadline) - Date.now()) / 3_600_000)).toBe(24);
  await expectNoManifest(shop.to);
  expect(shop.tablesRead()).toEqual(['big', 'small']);

  await shop.grant('small');
  const update = ['workflow', 'update', 'execute', '--workflow-id', handle.workflowId, '--name', 'retryFailed'];
  expect((await temporal([...update, '--output', 'json'])).json).toMatchObject({ result: 1 });
  const result = await handle.result();
  expect(shop.tablesRead()).toEqual(['small']);
  expect(result.sourceRowsRead).toBe(bigRows + smallRows);
  await shop.expectExact(result.url);
});

test('of small tables that share a job, only those that failed are counted, named and read again', async () => {
  const shop = await rig.shop(['a', 'b', 'c', 'd']);
  const handle = await shop.revoking(['b', 'c'], shop.start);
  const failed = (table) => ({ range: `${shop.db}.${table}`, cause: expect.stringContaining(`table '${table}'`) });
  expect(await onlyFailuresLeft(handle)).toMatchObject({
    rows: bigRows + 2 * smallRows,
    ranges: { total: 8, done: 6, running: 0, failed: 2 },
    failures: [failed('b'), failed('c')],
  });

  shop.tablesRead();
  await shop.grant('b');
  expect(await rangesnap(['retry', handle.workflowId])).toMatchObject({ code: 0, stdout: 'Requeued 2 ranges.\n' });
  expect(await onlyFailuresLeft(handle)).toMatchObject({ ranges: { done: 7, failed: 1 }, failures: [failed('c')] });
  expect(shop.tablesRead()).toEqual(['b', 'c']);

  await shop.grant('c');
  expect(await rangesnapJson(['retry', handle.workflowId])).toMatchObject({ requeued: 1 });
  const result = await handle.result();
  const rows = bigRows + 4 * smallRows;
  expect(shop.tablesRead()).toEqual(['c']);
  expect(result).toMatchObject({ rows, sourceRowsRead: rows });
  expect(await handle.query('progress')).toMatchObject({ rows, ranges: { total: 8, done: 8, failed: 0 } });
  await shop.expectExact(result.url);
});

test('when the window closes, the message gives a command that copies only what is missing', async () => {
  const shop = await rig.shop();
  const args = [...shop.args, '--retry-window', '1s', ...rig.worker.flags];
  const { code, stderr } = await (await shop.revoking(['small'], () => command(args))).done;
  expect(code).toBe(1);
  expect(stderr).toContain(`error: 1 range failed. ${shop.db}.small range 1 of 1: `);
  await expectNoManifest(shop.to);

  const late = await rangesnap(['retry', /Running the workflow (\S+)/.exec(stderr)[1]]);
  expect(late).toMatchObject({ code: 2, stderr: expect.stringMatching(/has ended: failed.\n.*--resume/) });
  shop.tablesRead();
  await shop.grant('small');
  await shop.expectExact(await resumeAsPrinted(stderr));
  expect(shop.tablesRead()).toEqual(['small']);
});

test('an embedded run does not wait for a retry, and its resume command is embedded too', async () => {
  const shop = await rig.shop();
  const { code, stderr } = await (
    await shop.revoking(['small'], () => command([...shop.args, '--local'], rig.env))
  ).done;
  expect({ code, stderr }).toMatchObject({ code: 1, stderr: expect.stringContaining('error: 1 range failed.') });
  expect(stderr).toMatch(/stopped: rangesnap .*--local/);
  await shop.grant('small');
  await shop.expectExact(await resumeAsPrinted(stderr, rig.env));
});

test('a run that a Schedule started does not wait for a retry', async () => {
  const shop = await rig.shop();
  const schedule = await shop.revoking(['small'], () =>
    client.schedule.create({
      scheduleId: unique('schedule'),
      spec: {},
      state: { triggerImmediately: true },
      action: { type: 'startWorkflow', workflowType: 'snapshot', taskQueue: rig.worker.taskQueue, args: [shop.input] },
    }),
  );
  const { action } = await until('the Schedule to act', async () => (await schedule.describe()).info.recentActions[0]);
  await schedule.delete();
  const { message } = await failureOf(client.workflow.getHandle(action.workflow.workflowId));
  expect(message).toMatch(/^1 range failed.*\n.*start the workflow snapshot with the input .*"resume":/);
  await expectNoManifest(shop.to);
});

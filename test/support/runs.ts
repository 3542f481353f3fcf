import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect } from '@jest/globals';
import { Client, Connection } from '@temporalio/client';
import { rootCause } from '../../contract/failure-chain.ts';
import { start } from './cli.ts';
import { sourceUrl } from './mysql.ts';
import { expectSameRows, findTable, localCopy } from './read-back.ts';
import { stack, unique, until } from './stack.ts';

// Starts and observes runs through Temporal's client.

const stops = [];
afterAll(() => Promise.all(stops.map((stop) => stop())));

/** Has a worker, proxy or server stopped when the test file ends, however its test does. */
export function kept(server) {
  stops.push(() => server.stop());
  return server;
}

export function clientAt(address) {
  const connection = Connection.lazy({ address });
  stops.push(() => connection.close());
  return new Client({ connection });
}

export const client = clientAt(stack.env.TEMPORAL_ADDRESS);

/** Worker flags that make parts of 256 KB. */
export const smallParts = (threads = 1) => ['--threads', String(threads), '--memory', `${threads}MB`];

export const startRun = ({ taskQueue }, input, via = client) =>
  via.workflow.start('snapshot', { workflowId: unique('run'), taskQueue, args: [input] });

export const progressWhen = (handle, what, holds) =>
  until(what, async () => {
    const progress = await handle.query('progress');
    return holds(progress) && progress;
  });

/** The kind and message with which a run fails. */
export async function failureOf(handle) {
  const outcome = await handle.result().catch((error) => error);
  expect(outcome).toBeInstanceOf(Error);
  return rootCause(outcome);
}

/** The workflow id and history of each run of a parent, from the handle's first on, and of each of its children. */
export async function historiesOf({ workflowId, firstExecutionRunId }, via = client) {
  const [parents, children] = [[], []];
  const fetch = async (workflowId, runId) => {
    const { events } = await via.workflow.getHandle(workflowId, runId).fetchHistory();
    return { workflowId, events };
  };
  for (let runId = firstExecutionRunId; runId;) {
    const parent = await fetch(workflowId, runId);
    parents.push(parent);
    for (const { workflowExecution: child } of attributesOf(parent, 'childWorkflowExecutionStarted')) {
      children.push(await fetch(child.workflowId, child.runId));
    }
    runId = attributesOf(parent, 'workflowExecutionContinuedAsNew')[0]?.newExecutionRunId;
  }
  return { parents, children };
}

export const attributesOf = ({ events }, type) => events.flatMap((event) => event[`${type}EventAttributes`] ?? []);

/** Why the copies of a run were retried: the last failure of each that was. */
export async function retriesOf(handle) {
  const { children } = await historiesOf(handle);
  const starts = children.flatMap((child) => attributesOf(child, 'activityTaskStarted'));
  return starts.flatMap(({ lastFailure }) => lastFailure?.message ?? []);
}

/** Every string and byte string in a message from Temporal, so its payloads decoded too. */
export function* stringsIn(value) {
  if (typeof value === 'string') yield value;
  else if (ArrayBuffer.isView(value)) yield Buffer.from(value).toString('latin1');
  else if (value && typeof value === 'object') {
    for (const [name, inner] of Object.entries(value)) yield* [name, ...stringsIn(inner)];
  }
}

/** Expects each table's folder to hold its rows once, in the parts that its index names. Returns the first's parts. */
export async function expectExact(url, database, tables = ['t'], source = sourceUrl) {
  const folder = await localCopy(url);
  expect(existsSync(join(folder, 'manifest.json'))).toBe(true);
  const partsOfEach = [];
  for (const table of tables) {
    expect(await expectSameRows(folder, database, table, source)).toBeGreaterThan(0);
    const { index, data } = findTable(folder, database, table);
    const parts = index.ranges.flatMap((range) => range.parts);
    expect(readdirSync(data).sort()).toEqual(parts.map(({ file }) => file).sort());
    partsOfEach.push(parts);
  }
  return partsOfEach[0];
}

/** How many attempts wrote these parts; each attempt has its own last word in their names. */
export const attemptsIn = (parts) => new Set(parts.map(({ file }) => file.split('-').at(-1))).size;

export const filesUnder = (folder) => readdirSync(folder, { recursive: true });

export async function expectNoManifest(destination) {
  const files = filesUnder(await localCopy(destination));
  expect(files.filter((file) => !file.startsWith('_work'))).toEqual([]);
}

/** Runs the resume command at the end of a message in a shell, as printed, and returns the snapshot's URL. */
export async function resumeAsPrinted(message, env) {
  const [, command] = /To go on from where it stopped: (.*)\n?$/.exec(message);
  const script = `rangesnap() { "$0" dist/cli/main.js "$@"; }; ${command}`;
  const { code, stdout, stderr } = await start('/bin/sh', ['-c', script, process.execPath], { env }).done;
  expect({ code, stderr }).toMatchObject({ code: 0 });
  return stdout.split('\n')[0];
}

/** The same for a run that was started from Temporal, whose message names a workflow and its input. */
export async function resumeAsAdvised(message, taskQueue) {
  const [, type, input] = /To go on from where it stopped: start the workflow (\w+) with the input (.*)$/.exec(message);
  const options = { workflowId: unique('run'), taskQueue, args: [JSON.parse(input)] };
  return (await client.workflow.execute(type, options)).url;
}

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { start } from '../support/cli.ts';
import { database } from '../support/mysql.ts';
import { client, kept } from '../support/runs.ts';
import { table } from '../support/sealing.ts';
import { tempDir, unique } from '../support/stack.ts';

/** Writes a workflow bundle in which a mirror's last step stands still for 6 seconds, as it would on a paused machine. */
function writeStallingBundle() {
  const code = readFileSync('dist/workflow-bundle.js', 'utf8');
  const lastStep = '?? finishOrSkip(';
  const stall = 'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 6000)';
  expect(code).toContain(lastStep);
  const path = join(tempDir(), 'bundle.js');
  writeFileSync(path, code.replace(lastStep, `?? (${stall}, finishOrSkip)(`));
  return path;
}

test('a worker survives a stall of more than 5 seconds in the middle of workflow code, and finishes the run', async () => {
  const taskQueue = unique('queue');
  const input = { tables: [await database(table('t'))], to: tempDir() };
  const script = join(tempDir(), 'worker.mjs');
  writeFileSync(
    script,
    `const { workflowBundle } = await import(${JSON.stringify(`${process.cwd()}/dist/workers/worker.js`)});
    const { createWorker } = await import(${JSON.stringify(`${process.cwd()}/dist/workers/api.js`)});
    workflowBundle.codePath = ${JSON.stringify(writeStallingBundle())};
    await (await createWorker(${JSON.stringify({ taskQueue, allow: [input.to] })})).run();`,
  );
  const worker = start(process.execPath, [script]);
  kept({ stop: () => (worker.child.kill('SIGKILL'), worker.done) });

  const options = {
    taskQueue,
    workflowId: unique('mirror'),
    workflowTaskTimeout: '2 minutes',
    workflowExecutionTimeout: '5 minutes',
    args: [input],
  };
  const workerExit = worker.done.then(({ stderr }) => Promise.reject(new Error(`The worker exited: ${stderr}`)));
  expect(await Promise.race([client.workflow.execute('mirror', options), workerExit])).toMatchObject({ rows: 100 });
});

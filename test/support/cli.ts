import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { resolve } from 'node:path';
import { afterAll, beforeAll } from '@jest/globals';
import { programPath } from '../../dist/dev/tools.js';
import { testDestinations, unique, until } from './stack.ts';

export const main = resolve('dist/cli/main.js');

/** Starts a program. `done` gives its exit code and output; it is killed if it outlasts the tests' time limit. */
export function start(program, args, { env = {}, ...options } = {}) {
  const child = spawn(program, args, {
    env: { ...process.env, ...env },
    timeout: 900_000,
    killSignal: 'SIGKILL',
    ...options,
  });
  const output = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr'])
    child[stream].setEncoding('utf8').on('data', (text) => (output[stream] += text));
  const done = once(child, 'close').then(([code]) => ({
    code,
    ...output,
    get json() {
      if (!output.stdout) throw new Error(`No JSON on stdout. Exit code ${code}, stderr: ${output.stderr}`);
      return JSON.parse(output.stdout);
    },
  }));
  return { child, output, done };
}

export const startRangesnap = (args, options) => start(process.execPath, [main, ...args], options);

export const rangesnap = (args, options) => startRangesnap(args, options).done;

/** The real Temporal CLI. */
export const temporal = (args, options) => start(programPath('temporal'), args, options).done;

/** Runs a command with --json, and returns its result or throws its error. */
export async function rangesnapJson(args, options) {
  const result = await rangesnap([...args, '--json'], options);
  if (result.code !== 0) throw new Error(`rangesnap ${args.join(' ')} exited with ${result.code}: ${result.stderr}`);
  return result.json;
}

/** A real `rangesnap worker` process, on a task queue of its own unless given one. */
export async function startWorker({ taskQueue = unique('queue'), allow = testDestinations, args = [], env = {} } = {}) {
  const flags = ['--task-queue', taskQueue, ...allow.flatMap((destination) => ['--allow', destination]), ...args];
  const worker = startRangesnap(['worker', ...flags], { env });
  await until('the worker to be ready', () => {
    if (worker.child.exitCode !== null) throw new Error(`The worker exited: ${worker.output.stderr}`);
    return worker.output.stderr.includes('Worker ready');
  });
  const stop = async (signal = 'SIGKILL') => {
    worker.child.kill(signal);
    return worker.done;
  };
  return { ...worker, taskQueue, flags: ['--task-queue', taskQueue], stop };
}

/** One worker for a whole test file. `options` may be a function, to use what an earlier `beforeAll` made. */
export function useWorker(options = {}) {
  const worker = {};
  beforeAll(
    async () => void Object.assign(worker, await startWorker(typeof options === 'function' ? options() : options)),
  );
  afterAll(() => worker.stop?.());
  return worker;
}

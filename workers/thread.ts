import type { MessagePort } from 'node:worker_threads';
import type { ThreadTask } from '../activities/data.ts';
import { toSafeError, type ErrorKind } from '../contract/errors.ts';
import { TablesFailed, type JobProgress, type JobResult, type PartialResult } from '../contract/jobs.ts';
import { JobCopy } from '../engine/copy/copy-job.ts';
import { JobLoad } from '../engine/restore/load-job.ts';
import { inRestore } from '../engine/restore/restore-run.ts';
import { inRun } from '../engine/run.ts';

export interface ThreadRequest {
  task: ThreadTask;
  allowed: string[];
  memory: number;
  /** Progress goes out by it, and any message that comes in means stop. */
  port: MessagePort;
}

export type ThreadReply = { progress?: JobProgress } & (
  { result: JobResult } | { error: { kind: ErrorKind; message: string; partial?: PartialResult } }
);

/** What a thread runs for each job. */
export default async function runJob({ task, allowed, memory, port }: ThreadRequest): Promise<ThreadReply> {
  const stop = new AbortController();
  port.on('message', () => stop.abort());
  const scope = { allowed, signal: stop.signal };
  const { job } = task;
  let work: JobCopy | JobLoad | undefined;
  const timer = setInterval(() => work && port.postMessage(work.progress), 250);
  try {
    const result = await (task.kind === 'copy'
      ? inRun(task.ref, scope, (run) => (work = new JobCopy(run, job, memory)).copy())
      : inRestore(task.ref, scope, `job ${job.index}`, (run) => (work = new JobLoad(run, job, memory)).load()));
    const alreadyDone = { rows: new Array<number>(job.tables).fill(0), sourceRowsRead: 0 };
    return { progress: work?.progress, result: result ?? alreadyDone };
  } catch (error) {
    const { kind, message } = toSafeError(error);
    const partial = error instanceof TablesFailed ? error.partial : undefined;
    return { progress: work?.progress, error: { kind, message, partial } };
  } finally {
    clearInterval(timer);
    port.close();
  }
}

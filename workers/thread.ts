import type { MessagePort } from 'node:worker_threads';
import { toSafeError, type ErrorKind } from '../contract/errors.ts';
import { TablesFailed, type JobProgress, type JobResult, type JobTask, type PartialResult } from '../contract/jobs.ts';
import { JobCopy } from '../engine/copy/copy-job.ts';
import { inRun } from '../engine/run.ts';

export interface ThreadRequest {
  task: JobTask;
  allowed: string[];
  memory: number;
  /** Progress goes out by it, and any message that comes in means stop. */
  port: MessagePort;
}

export type ThreadReply = { progress?: JobProgress } & (
  { result: JobResult } | { error: { kind: ErrorKind; message: string; partial?: PartialResult } }
);

/** What a copying thread runs for each job. */
export default async function runJob({ task, allowed, memory, port }: ThreadRequest): Promise<ThreadReply> {
  const stop = new AbortController();
  port.on('message', () => stop.abort());
  let copy: JobCopy | undefined;
  const timer = setInterval(() => copy && port.postMessage(copy.progress), 250);
  try {
    const result = await inRun(task.ref, { allowed, signal: stop.signal }, (run) =>
      (copy = new JobCopy(run, task.job, memory)).copy(),
    );
    const alreadyDone = { rows: new Array<number>(task.job.tables).fill(0), sourceRowsRead: 0 };
    return { progress: copy?.progress, result: result ?? alreadyDone };
  } catch (error) {
    const { kind, message } = toSafeError(error);
    const partial = error instanceof TablesFailed ? error.partial : undefined;
    return { progress: copy?.progress, error: { kind, message, partial } };
  } finally {
    clearInterval(timer);
    port.close();
  }
}

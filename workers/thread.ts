import type { MessagePort } from 'node:worker_threads';
import type { LiveThreadTask, ThreadTask } from '../activities/data.ts';
import { wordError, type Wording } from '../activities/worded-error.ts';
import type { JobProgress } from '../contract/jobs.ts';
import { WaitWatch } from '../contract/waits.ts';
import { JobLoad } from '../engine/restore/load-job.ts';
import { inRestore } from '../engine/restore/restore-run.ts';
import { inRun } from '../engine/run/run.ts';
import { JobCopy } from '../engine/snapshot/copy/copy-job.ts';
import { catchUpWithLiveMirror } from '../engine/snapshot/live/catch-up.ts';
import { LiveMirror } from '../engine/snapshot/live/live-mirror.ts';
import { JobPatch } from '../engine/snapshot/patch/patch-job.ts';
import { LogFollow } from '../engine/snapshot/seal/follow.ts';
import { Sealer } from '../engine/snapshot/seal/seal.ts';
import { ViewBatch } from '../engine/views/batch.ts';
import { planViews } from '../engine/views/plan-views.ts';
import { releaseHeap } from './heap.ts';

export interface ThreadRequest {
  task: ThreadTask | LiveThreadTask;
  allowed: string[];
  memory: number;
  /** The thread sends its progress through this port. Any message that it receives there tells it to stop. */
  port: MessagePort;
}

export type ThreadReply = { progress?: JobProgress } & ({ result: unknown } | { error: Wording });

/** What a thread runs for each task. */
export default async function runTask({ task, allowed, memory, port }: ThreadRequest): Promise<ThreadReply> {
  const stop = new AbortController();
  port.on('message', () => stop.abort());
  const scope = { allowed, signal: stop.signal };
  let work: { progress: JobProgress } | undefined;
  const perform = (): Promise<unknown> => {
    switch (task.kind) {
      case 'copy':
        return inRun(task.ref, scope, (run) => (work = new JobCopy(run, task.job, memory)).copy());
      case 'follow':
        return inRun(task.ref, scope, async (run) => ({ notes: await (work = new LogFollow(run, memory)).follow() }));
      case 'seal':
        return inRun(task.ref, scope, (run) => (work = new Sealer(run, memory)).seal());
      case 'patch':
        return inRun(task.ref, scope, (run) => (work = new JobPatch(run, task.job, memory)).patch());
      case 'catchUp':
        return inRun(task.ref, scope, (run) => catchUpWithLiveMirror(run, memory));
      case 'live':
        return (work = new LiveMirror(task, memory, scope)).follow();
      case 'planViews':
        work = { progress: { rows: 0, sourceRowsRead: 0 } };
        return planViews(task.ref, scope, memory, work.progress);
      case 'computeBatch':
        return (work = new ViewBatch(task.ref, task.job, scope, memory)).refresh();
      case 'load':
        return inRestore(task.ref, scope, `job ${task.job.index}`, (run) =>
          (work = new JobLoad(run, task.job, memory)).load(),
        );
    }
  };
  const waits = new WaitWatch(stop.signal);
  const report = (): void => {
    const { waiting, signsOfLife } = waits.look();
    const progress = work?.progress ?? { rows: 0, sourceRowsRead: 0 };
    port.postMessage({ ...progress, waiting: progress.waiting ?? waiting, signsOfLife } satisfies JobProgress);
  };
  const timer = setInterval(report, task.kind === 'live' ? 1000 : 250);
  try {
    const result = await perform();
    // A job gives no result if its snapshot is already published. It then counts as done, with no rows.
    const alreadyDone = task.job && { rows: new Array<number>(task.job.tables).fill(0), sourceRowsRead: 0 };
    return { progress: work?.progress, result: result ?? alreadyDone };
  } catch (error) {
    return { progress: work?.progress, error: wordError(error, task.ref.starter) };
  } finally {
    clearInterval(timer);
    port.close();
    // The port's message listener keeps `work` reachable until the port has closed, which is after `releaseHeap` has
    // collected garbage. Clearing `work` lets that collection free the finished task's data.
    work = undefined;
    releaseHeap();
  }
}

import { Context } from '@temporalio/activity';
import { permanentError, toSafeError } from '../contract/errors.ts';
import type { JobProgress, JobResult, JobTask, PlanSummary, RestoreRef, RunRef } from '../contract/jobs.ts';
import { adapt } from './adapt.ts';
import { meter } from './meter.ts';
import { parentEnded, parentReporter, type Parent } from './parent.ts';

export type ThreadTask =
  | ({ kind: 'copy' | 'patch' } & JobTask)
  | ({ kind: 'load' } & JobTask<RestoreRef>)
  | { kind: 'follow' | 'seal'; ref: RunRef; job?: undefined };

/** Runs a task on a thread of its own. Its result is that of the activity of its kind. */
export type RunOnThread = (
  task: ThreadTask,
  signal: AbortSignal,
  report: (progress: JobProgress) => void,
) => Promise<unknown>;

/** The activities that work on rows or on the log. Those that can return nothing do so if the snapshot already exists. */
export interface DataActivities {
  copy: (task: JobTask, parent?: Parent) => Promise<JobResult>;
  follow: (ref: RunRef) => Promise<Pick<PlanSummary, 'notes' | 'sourceRowsRead'> | undefined>;
  seal: (ref: RunRef) => Promise<PlanSummary | undefined>;
  patch: (task: JobTask, parent?: Parent) => Promise<JobResult>;
  load: (task: JobTask<RestoreRef>, parent?: Parent) => Promise<JobResult>;
}

export function dataActivities(runOnThread: RunOnThread): DataActivities {
  const run = <Result extends { sourceRowsRead?: number } | undefined>(
    task: ThreadTask,
    parent?: Parent,
  ): Promise<Result> =>
    adapt(task.ref.starter, async (signal, report) => {
      const { info } = Context.current();
      const [count, tellParent] = [meter(), parentReporter(task, parent)];
      const readBefore = (info.heartbeatDetails as JobProgress | undefined)?.sourceRowsRead ?? 0;
      let latest: JobProgress = { rows: 0, sourceRowsRead: 0 };
      const [done, orphaned] = [new AbortController(), new AbortController()];
      if (parent)
        void parentEnded(parent, task.ref, done.signal).then(
          () => orphaned.abort(),
          () => undefined,
        );
      try {
        const result = (await runOnThread(task, AbortSignal.any([signal, orphaned.signal]), (progress) => {
          count({ [task.kind === 'load' ? 'loaded' : 'read']: progress.sourceRowsRead, ...progress.work });
          latest = progress;
          report({ ...progress, sourceRowsRead: readBefore + progress.sourceRowsRead });
          tellParent(progress);
        })) as Result;
        return result && { ...result, sourceRowsRead: readBefore + (result.sourceRowsRead ?? 0) };
      } catch (error) {
        if (orphaned.signal.aborted) throw permanentError('The run that this job belongs to has ended.');
        const { kind, message } = toSafeError(error);
        if (kind === 'transient' && !signal.aborted && [2, 6].includes(info.attempt)) {
          tellParent({ ...latest, waiting: `retrying after an error: ${message.slice(0, 300)}` }, true);
        }
        throw error;
      } finally {
        done.abort();
      }
    });
  return {
    copy: (task, parent) => run({ ...task, kind: 'copy' }, parent),
    follow: (ref) => run({ ref, kind: 'follow' }),
    seal: (ref) => run({ ref, kind: 'seal' }),
    patch: (task, parent) => run({ ...task, kind: 'patch' }, parent),
    load: (task, parent) => run({ ...task, kind: 'load' }, parent),
  };
}

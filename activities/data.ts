import { Context } from '@temporalio/activity';
import { toSafeError } from '../contract/errors.ts';
import type { JobProgress, JobResult, JobTask, PlanSummary, RestoreRef, RunRef } from '../contract/jobs.ts';
import { adapt } from './adapt.ts';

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

export interface Parent {
  workflowId: string;
  runId: string;
}

/** The activities that work on rows or on the log. Those that can return nothing do so if the snapshot already exists. */
export interface DataActivities {
  copy: (task: JobTask, parent?: Parent) => Promise<JobResult>;
  follow: (ref: RunRef) => Promise<Pick<PlanSummary, 'notes' | 'sourceRowsRead'> | undefined>;
  seal: (ref: RunRef) => Promise<PlanSummary | undefined>;
  patch: (task: JobTask, parent?: Parent) => Promise<JobResult>;
  load: (task: JobTask<RestoreRef>, parent?: Parent) => Promise<JobResult>;
}

/**
 * Tells the parent how a running job is doing. Each signal lengthens its history, so they come ever more rarely, and
 * more rarely still when many jobs run at once: some 3,000 events for a window of jobs that all take ten hours.
 */
function parentReporter(
  { ref, job }: ThreadTask,
  parent: Parent | undefined,
): (progress: JobProgress, force?: boolean) => void {
  const { client } = Context.current();
  const spacing = Math.max(8, ref.pace.parallel) / 64;
  const started = Date.now();
  let due = started + 16_000 * spacing;
  return ({ rows, waiting }, force) => {
    const now = Date.now();
    if (!parent || !job || (now < due && !force)) return;
    due = now + Math.max(16_000, now - started) * spacing;
    const handle = client.workflow.getHandle(parent.workflowId, parent.runId);
    // Only the display depends on it.
    handle.signal('advance', { job: job.index, rows, waiting }).catch(() => undefined);
  };
}

const counters = {
  read: ['rangesnap_source_rows_read', 'Rows fetched from a source'],
  loaded: ['rangesnap_target_rows_loaded', 'Rows sent to a target'],
  events: ['rangesnap_log_events', 'Events read from a binary log'],
  dirtyKeys: ['rangesnap_dirty_keys', 'Distinct keys that seals found changed'],
  rowsReread: ['rangesnap_rows_reread', 'Rows fetched inside seals'],
  bytesSpilled: ['rangesnap_bytes_spilled', 'Compressed bytes of dirty keys written to a destination'],
  partsRewritten: ['rangesnap_parts_rewritten', 'Parts that patches replaced'],
} as const;

type Counts = Partial<Record<keyof typeof counters, number>>;

/** Returns what takes an attempt's running totals and adds their growth to the worker's metrics. */
function meter(): (totals: Counts) => void {
  const { metricMeter } = Context.current();
  const counted: Counts = {};
  return (totals) => {
    for (const [field, total] of Object.entries(totals) as [keyof Counts, number][]) {
      const [name, description] = counters[field];
      metricMeter.createCounter(name, undefined, description).add(total - (counted[field] ?? 0));
      counted[field] = total;
    }
  };
}

export function dataActivities(runOnThread: RunOnThread): DataActivities {
  const run = <Result extends { sourceRowsRead?: number } | undefined>(
    task: ThreadTask,
    parent?: Parent,
  ): Promise<Result> =>
    adapt(async (signal, report) => {
      const { info } = Context.current();
      const [count, tellParent] = [meter(), parentReporter(task, parent)];
      const readBefore = (info.heartbeatDetails as JobProgress | undefined)?.sourceRowsRead ?? 0;
      let latest: JobProgress = { rows: 0, sourceRowsRead: 0 };
      try {
        const result = (await runOnThread(task, signal, (progress) => {
          count({ [task.kind === 'load' ? 'loaded' : 'read']: progress.sourceRowsRead, ...progress.work });
          latest = progress;
          report({ ...progress, sourceRowsRead: readBefore + progress.sourceRowsRead });
          tellParent(progress);
        })) as Result;
        return result && { ...result, sourceRowsRead: readBefore + (result.sourceRowsRead ?? 0) };
      } catch (error) {
        const { kind, message } = toSafeError(error);
        if (kind === 'transient' && !signal.aborted && [2, 6].includes(info.attempt)) {
          tellParent({ ...latest, waiting: `retrying after an error: ${message.slice(0, 300)}` }, true);
        }
        throw error;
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

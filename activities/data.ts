import { Context } from '@temporalio/activity';
import { toSafeError } from '../contract/errors.ts';
import type { JobProgress, JobResult, JobTask, RestoreRef } from '../contract/jobs.ts';
import { adapt } from './adapt.ts';

export type ThreadTask = ({ kind: 'copy' } & JobTask) | ({ kind: 'load' } & JobTask<RestoreRef>);

/** Runs a job on a thread of its own. */
export type RunOnThread = (
  task: ThreadTask,
  signal: AbortSignal,
  report: (progress: JobProgress) => void,
) => Promise<JobResult>;

export interface Parent {
  workflowId: string;
  runId: string;
}

/** The activities that work on rows. */
export interface DataActivities {
  copy: (task: JobTask, parent?: Parent) => Promise<JobResult>;
  load: (task: JobTask<RestoreRef>, parent?: Parent) => Promise<JobResult>;
}

/**
 * Tells the parent how a running job is doing. Each signal lengthens its history, so they come ever more rarely, and
 * more rarely still when many jobs run at once: some 3,000 events for a window of jobs that all take ten hours.
 */
function parentReporter(
  { ref, job }: JobTask,
  parent: Parent | undefined,
): (progress: JobProgress, force?: boolean) => void {
  const { client } = Context.current();
  const spacing = Math.max(8, ref.pace.parallel) / 64;
  const started = Date.now();
  let due = started + 16_000 * spacing;
  return ({ rows, waiting }, force) => {
    const now = Date.now();
    if (!parent || (now < due && !force)) return;
    due = now + Math.max(16_000, now - started) * spacing;
    const handle = client.workflow.getHandle(parent.workflowId, parent.runId);
    // Only the display depends on it.
    handle.signal('advance', { job: job.index, rows, waiting }).catch(() => undefined);
  };
}

const counters = {
  copy: ['rangesnap_source_rows_read', 'Rows fetched from a source'],
  load: ['rangesnap_target_rows_loaded', 'Rows sent to a target'],
} as const;

export function dataActivities(runOnThread: RunOnThread): DataActivities {
  const run = (task: ThreadTask, parent?: Parent): Promise<JobResult> =>
    adapt(async (signal, report) => {
      const { info, metricMeter } = Context.current();
      const [name, description] = counters[task.kind];
      const rowsRead = metricMeter.createCounter(name, undefined, description);
      const tellParent = parentReporter(task, parent);
      const readBefore = (info.heartbeatDetails as JobProgress | undefined)?.sourceRowsRead ?? 0;
      let latest: JobProgress = { rows: 0, sourceRowsRead: 0 };
      try {
        const result = await runOnThread(task, signal, (progress) => {
          rowsRead.add(progress.sourceRowsRead - latest.sourceRowsRead);
          latest = progress;
          report({ ...progress, sourceRowsRead: readBefore + progress.sourceRowsRead });
          tellParent(progress);
        });
        return { ...result, sourceRowsRead: readBefore + result.sourceRowsRead };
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
    load: (task, parent) => run({ ...task, kind: 'load' }, parent),
  };
}

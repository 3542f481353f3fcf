import { setTimeout as sleep } from 'node:timers/promises';
import { Context } from '@temporalio/activity';
import { WorkflowNotFoundError } from '@temporalio/common';
import type { Job, JobProgress, RunRef } from '../contract/jobs.ts';

// A job's link to its parent workflow, which may have continued as new since it started the job.

export interface Parent {
  workflowId: string;
  runId: string;
}

/**
 * Tells the parent how a running job is doing. Each signal lengthens its history, so they come ever more rarely, and
 * more rarely still when many jobs run at once: some 3,000 events for a window of jobs that all take ten hours.
 */
export function parentReporter(
  { ref, job }: { ref: RunRef; job?: Job },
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
    const handle = client.workflow.getHandle(parent.workflowId);
    // Only the display depends on it.
    handle.signal('advance', { job: job.index, rows, waiting }).catch(() => undefined);
  };
}

/**
 * Resolves once the parent has ended for good, as when it was terminated or deleted: Temporal does not end its children then, since
 * it cannot tell that from continuing as new. It asks every 3 s, or up to every 30 s when many jobs run at once.
 */
export async function parentEnded({ workflowId, runId }: Parent, { pace }: RunRef, signal: AbortSignal): Promise<void> {
  const { client, info } = Context.current();
  const describe = (run?: string): Promise<{ firstRunId?: string | null; isOpen: boolean } | undefined> =>
    client
      .withDeadline(Date.now() + 5000, () => client.workflow.getHandle(workflowId, run).describe())
      .then(
        ({ raw, status }) => ({
          firstRunId: raw.workflowExecutionInfo?.firstRunId,
          isOpen: status.name === 'RUNNING' || status.name === 'CONTINUED_AS_NEW',
        }),
        // A deleted parent has ended. An outage of Temporal is no reason to stop.
        (error) => (error instanceof WorkflowNotFoundError && !run ? { isOpen: false } : undefined),
      );
  const everyMs = Math.min(30_000, (3000 * Math.max(8, pace.parallel)) / 8);
  // Most jobs end before they first ask. One that keeps failing early must ask too.
  if (info.attempt === 1) await sleep(everyMs, undefined, { signal });
  for (let own; ; await sleep(everyMs, undefined, { signal })) {
    own ??= await describe(runId);
    const latest = await describe();
    // Its id may have been used again.
    if (latest && (!latest.isOpen || (own && own.firstRunId !== latest.firstRunId))) return;
  }
}

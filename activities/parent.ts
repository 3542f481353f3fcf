import { setTimeout as sleep } from 'node:timers/promises';
import { Context } from '@temporalio/activity';
import { WorkflowNotFoundError } from '@temporalio/common';
import type { RunRef } from '../contract/jobs.ts';
import { longWaitMs } from '../contract/waits.ts';

// A job's link to its parent workflow, which may have continued as new since it started the job.

export interface Parent {
  workflowId: string;
  runId: string;
}

/** For a step that is no job, `workflowId` is its own workflow's. */
export interface Listener {
  workflowId: string;
  job?: number;
  parallel: number;
}

/** After this many, a change of what it waits for is told only when the rows are. */
const mostChanges = 20;

/**
 * Tells the parent how a running job is doing, and what a job or a step is waiting for. Each signal lengthens its history,
 * so the rows come ever more rarely, and more rarely still when many jobs run at once: some 3,000 events for a window of
 * jobs that all take ten hours.
 */
export class ParentReporter {
  private readonly context = Context.current();
  private readonly started = Date.now();
  private readonly spacing: number;
  private due: number;
  /** What the parent takes this to be waiting for. After a failed attempt, something. */
  private told = this.context.info.attempt > 1 ? 'a retry' : undefined;
  private changes = 0;
  private rows = 0;

  constructor(private readonly listener: Listener) {
    this.spacing = Math.max(8, listener.parallel) / 64;
    this.due = this.started + 16_000 * this.spacing;
  }

  update(rows: number, waiting: string | undefined): void {
    const now = Date.now();
    this.rows = rows;
    // A retry that is stuck again shows that only after a while.
    if (this.told && !waiting && now < this.started + 2 * longWaitMs) return;
    const hasChanged = waiting !== this.told;
    const isDue = now >= this.due && (hasChanged || this.listener.job !== undefined);
    if (!isDue && !(hasChanged && this.changes++ < mostChanges)) return;
    this.due = now + Math.max(16_000, now - this.started) * this.spacing;
    void this.tell(waiting);
  }

  /** One failed attempt is not worth a word. */
  async failed(message: string): Promise<void> {
    if (this.context.info.attempt > 1) await this.tell(`a retry, after: ${message.slice(0, 300).toWellFormed()}`);
  }

  /** The parent sees for itself when a job ends. */
  async ended(): Promise<void> {
    if (this.told && this.listener.job === undefined) await this.tell(undefined);
  }

  private async tell(waiting: string | undefined): Promise<void> {
    const [{ client }, { workflowId, job }] = [this.context, this.listener];
    this.told = waiting;
    const send = (): Promise<void> =>
      client.workflow.getHandle(workflowId).signal('advance', { job, rows: this.rows, waiting });
    // Only the display depends on it.
    await client.withDeadline(Date.now() + 3000, send).catch(() => undefined);
  }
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

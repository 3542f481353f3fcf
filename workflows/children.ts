import * as workflow from '@temporalio/workflow';
import type { ChildActivities } from '../activities/children.ts';
import { endingOf } from '../contract/failure-chain.ts';
import type { Ending, Job, JobResult } from '../contract/jobs.ts';
import { summaryOf } from './markdown.ts';
import { patient } from './policies.ts';

// Temporal gives a child's result only to the run that started it, and by default ends the child with that run. So that a
// parent can continue as new beside a slow child, children outlive their run, and the next run has an activity ask after
// them. That finds every way in which one can end, as a signal from the child would not.

/** A child that one run of a parent leaves to the next. */
export interface HandedOver {
  job: Job;
  workflowId: string;
  /** It has been asked to stop. */
  isStopping: boolean;
}

interface Child extends HandedOver {
  /** Temporal has confirmed its start. */
  isStarted: boolean;
  isAdopted?: boolean;
  cancel(): void;
}

const { CancellationScope } = workflow;

/** The child workflows that a parent has open. */
export class Children {
  /** By their workflows' ids. */
  private readonly open = new Map<string, Child>();
  private watch?: { scope: workflow.CancellationScope; ended: Promise<void> };

  /** A child that fails after it was asked to stop counts as lost. */
  constructor(private readonly onEnd: (job: Job, ending: Ending) => void) {}

  get areStarted(): boolean {
    return [...this.open.values()].every(({ isStarted }) => isStarted);
  }

  start(job: Job, type: string, args: unknown[]): void {
    const scope = new CancellationScope();
    // A reset leaves the old run's children running. It also reseeds uuid4, so the new run's ids cannot meet theirs.
    const workflowId = `${workflow.workflowInfo().workflowId}/${job.index + 1}-${workflow.uuid4().slice(0, 8)}`;
    const child: Child = { job, workflowId, isStarted: false, isStopping: false, cancel: () => scope.cancel() };
    this.open.set(workflowId, child);
    void scope
      .run(async (): Promise<Ending> => {
        const handle = await workflow.startChild<(...args: unknown[]) => Promise<JobResult>>(type, {
          ...{ workflowId, args, staticSummary: summaryOf(job.label) },
          cancellationType: workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
          parentClosePolicy: workflow.ParentClosePolicy.ABANDON,
        });
        child.isStarted = true;
        return { kind: 'completed', result: await handle.result() };
      })
      .catch((error: unknown): Ending => (scope.consideredCancelled ? { kind: 'lost' } : endingOf(error)))
      .then((ending) => this.end(workflowId, ending));
  }

  adopt(children: HandedOver[]): void {
    for (const { job, workflowId, isStopping } of children) {
      // It may have ended already, which the watch finds out.
      const cancel = (): Promise<void> =>
        workflow
          .getExternalWorkflowHandle(workflowId)
          .cancel()
          .catch(() => undefined);
      this.open.set(workflowId, {
        job,
        workflowId,
        isStopping,
        isStarted: true,
        isAdopted: true,
        cancel: () => void CancellationScope.nonCancellable(cancel),
      });
    }
    this.watchAdopted();
  }

  watchAdopted(): void {
    // A cancelled parent still has to hear that they have stopped.
    void CancellationScope.nonCancellable(() => {
      const scope = new CancellationScope();
      this.watch = { scope, ended: scope.run(() => this.awaitAdopted()) };
      return this.watch.ended;
    });
  }

  stop(): void {
    for (const child of this.open.values()) {
      if (!child.isStopping) child.cancel();
      child.isStopping = true;
    }
  }

  /** Stops asking after the adopted ones, which the next run will go on doing. */
  async endWatch(): Promise<void> {
    this.watch?.scope.cancel();
    await this.watch?.ended;
  }

  handOver(): HandedOver[] {
    return [...this.open.values()].map(({ job, workflowId, isStopping }) => ({ job, workflowId, isStopping }));
  }

  private async awaitAdopted(): Promise<void> {
    const { awaitChildren } = workflow.proxyActivities<ChildActivities>({
      ...patient,
      summary: 'Wait for the ranges of the last run',
    });
    const scope = CancellationScope.current();
    while (!scope.consideredCancelled) {
      const left = [...this.open.values()].filter(({ isAdopted }) => isAdopted).map(({ workflowId }) => workflowId);
      if (left.length === 0) return;
      const endings = await awaitChildren(left).catch(() => {
        if (scope.consideredCancelled) return [];
        // A job may run twice, so one that cannot be asked after is told to stop, and run again.
        for (const workflowId of left) this.open.get(workflowId)?.cancel();
        return left.map((workflowId) => ({ workflowId, ending: { kind: 'lost' } as const }));
      });
      for (const { workflowId, ending } of endings) this.end(workflowId, ending);
    }
  }

  private end(workflowId: string, ending: Ending): void {
    const child = this.open.get(workflowId);
    if (!child) return;
    this.open.delete(workflowId);
    this.onEnd(child.job, child.isStopping && ending.kind === 'failed' ? { kind: 'lost' } : ending);
  }
}

import * as workflow from '@temporalio/workflow';
import { failureTypes } from '../contract/errors.ts';
import { rootCause } from '../contract/failure-chain.ts';
import { jobsPerPage, type Job, type JobResult, type PartialResult } from '../contract/jobs.ts';
import type { Phase, Progress } from '../contract/results.ts';
import { countOf } from '../contract/units.ts';
import { Ledger, type LedgerState } from './ledger.ts';
import { details, summaryOf } from './markdown.ts';

/** Past this many events the parent starts no more children, and continues as new once those running have ended. */
const eventsPerRun = 3000;
const memoEveryMs = 10_000;
/** `meanwhile` runs after this long, and then ever more rarely. */
const meanwhileMs = { first: 15_000, most: 300_000 };

export interface JobOptions {
  childType: string;
  childArgs: (job: Job) => unknown[];
  /** Undefined if the run turns out to be finished. */
  readJobs: (indexes: number[]) => Promise<Job[] | undefined>;
  /** Runs now and then beside the jobs, on one of their connections, and also while they are paused or failed. */
  meanwhile?: () => Promise<unknown>;
  knownJobs: Job[];
  parallel: number;
  retryWindowMs: number;
}

/** Runs a parent's jobs as child workflows, and answers its queries and updates. */
export class Supervisor {
  readonly ledger: Ledger;
  private readonly scopes = new Map<number, workflow.CancellationScope>();
  /** Counts everything that could let the loop move on. */
  private changes = 0;
  private memoAt = 0;
  /** Whether `meanwhile` has a connection, or is waiting for the next that is free. */
  private isReserved = false;

  constructor(readonly state: LedgerState) {
    const ledger = (this.ledger = new Ledger(state));
    workflow.setHandler(workflow.defineQuery<Progress>('progress'), () => ledger.progress(), {
      description: 'The phase, ranges, rows, rate, time left and failures.',
    });
    workflow.setHandler(workflow.defineUpdate<number>('retryFailed'), () => this.changed(ledger.requeueFailed()), {
      description: 'Requeues the ranges that failed for good, and returns how many.',
    });
    workflow.setHandler(workflow.defineUpdate<void>('pause'), () => this.pause(), {
      description: 'Stops copying, and returns once no range is being read.',
    });
    workflow.setHandler(workflow.defineUpdate<void>('unpause'), () => this.setPaused(false), {
      description: 'Goes on after a pause.',
    });
    workflow.setHandler(
      workflow.defineSignal<[{ job: number; rows: number; waiting?: string }]>('advance'),
      (report) => {
        const running = ledger.running.get(report?.job);
        if (running) this.changed(Object.assign(running, { rows: report.rows, waiting: report.waiting }));
      },
      { description: 'Internal: how a running range is doing.' },
    );
    this.show();
  }

  /** A pause holds a run back from its next phase. */
  async enter(phase: Phase): Promise<void> {
    await workflow.condition(() => !this.state.paused);
    this.setPhase(phase);
  }

  setPhase(phase: Phase): void {
    this.state.phase = phase;
    this.show(true);
  }

  /** False if the history is full and the parent must continue as new. */
  async runJobs(options: JobOptions): Promise<boolean> {
    const { ledger, state } = this;
    const known = new Map(options.knownJobs.map((job) => [job.index, job]));
    const beside = new workflow.CancellationScope();
    const besideEnded = beside.run(() => this.runMeanwhile(options)).catch(() => undefined);
    try {
      for (;;) {
        // An activity may complete in spite of a cancellation, which continuing as new would then forget.
        const scope = workflow.CancellationScope.current();
        if (scope.consideredCancelled) await scope.cancelRequested;
        const seen = this.changes;
        const { historyLength, continueAsNewSuggested } = workflow.workflowInfo();
        const isFull = historyLength > eventsPerRun || continueAsNewSuggested;
        const [index] = ledger.pending(1);
        if (index !== undefined && !state.paused && !isFull) {
          const job = known.get(index);
          if (!job) {
            const page = await options.readJobs(ledger.pending(jobsPerPage));
            if (!page) return true;
            for (const read of page) known.set(read.index, read);
            continue;
          }
          const used = this.connections + Number(this.isReserved);
          if (used === 0 || used + job.connections <= options.parallel) {
            this.start(job, options);
            continue;
          }
        }
        if (ledger.running.size === 0) {
          if (index === undefined && state.failed.length === 0) return true;
          if (isFull) return false;
          if (index === undefined) {
            await this.awaitRetry(options.retryWindowMs, seen);
            continue;
          }
        }
        this.show();
        await workflow.condition(() => this.changes !== seen);
      }
    } finally {
      this.cancelChildren();
      beside.cancel();
      await besideEnded;
      await workflow.CancellationScope.nonCancellable(() =>
        workflow.condition(() => ledger.running.size === 0 && workflow.allHandlersFinished()),
      );
    }
  }

  private get connections(): number {
    return [...this.ledger.running.values()].reduce((sum, running) => sum + running.job.connections, 0);
  }

  /** A failure ends the repeats and nothing else: the step that needs this work does what is left of it. */
  private async runMeanwhile({ meanwhile, parallel }: JobOptions): Promise<void> {
    if (!meanwhile) return;
    for (let waitMs = meanwhileMs.first; ; waitMs = Math.min(2 * waitMs, meanwhileMs.most)) {
      await workflow.sleep(waitMs);
      this.isReserved = true;
      try {
        await workflow.condition(() => this.connections < parallel);
        await meanwhile();
      } finally {
        this.isReserved = this.changed(false);
      }
    }
  }

  private start(job: Job, { childType, childArgs }: JobOptions): void {
    const scope = new workflow.CancellationScope();
    this.scopes.set(job.index, scope);
    this.ledger.started(job);
    // A reset leaves the old run's children running. It also reseeds uuid4, so the new run's ids cannot meet theirs.
    const workflowId = `${workflow.workflowInfo().workflowId}/${job.index + 1}-${workflow.uuid4().slice(0, 8)}`;
    const child = scope.run(() =>
      workflow.executeChild<(...args: unknown[]) => Promise<JobResult>>(childType, {
        ...{ workflowId, args: childArgs(job), staticSummary: summaryOf(job.label) },
        cancellationType: workflow.ChildWorkflowCancellationType.WAIT_CANCELLATION_COMPLETED,
      }),
    );
    void child
      .then(
        (result) => this.ledger.finished(job, result),
        (error: unknown) => {
          if (scope.consideredCancelled) return this.ledger.interrupted(job);
          const { message, detail } = rootCause(error);
          this.ledger.failed(job, message, detail as PartialResult | undefined);
        },
      )
      .then(() => {
        if (this.scopes.get(job.index) === scope) this.scopes.delete(job.index);
        this.changes++;
      });
  }

  /** With only failures left: waits for something to change, and fails the run when the window closes. */
  private async awaitRetry(windowMs: number, seen: number): Promise<void> {
    const left = (this.state.retryDeadline ??= Date.now() + windowMs) - Date.now();
    if (left > 0) this.show(true);
    if (left > 0 && (await workflow.condition(() => this.changes !== seen, left))) return;
    this.state.retryDeadline = undefined;
    const { failedRanges, failures } = this.state;
    const message = `${countOf(failedRanges, 'range')} failed. ${failures[0]!.range}: ${failures[0]!.cause}`;
    throw workflow.ApplicationFailure.nonRetryable(message, failureTypes.permanent);
  }

  /** Running ranges are cancelled and requeued, which costs each at most one part. */
  private async pause(): Promise<void> {
    this.setPaused(true);
    this.cancelChildren();
    const stopped = (): boolean => this.ledger.running.size === 0 || !this.state.paused;
    await workflow.CancellationScope.nonCancellable(() => workflow.condition(stopped));
  }

  private setPaused(paused: boolean): void {
    this.state.paused = paused;
    this.changes++;
    this.show(true);
  }

  private cancelChildren(): void {
    for (const scope of this.scopes.values()) scope.cancel();
  }

  private changed<Result>(result: Result): Result {
    this.changes++;
    return result;
  }

  /** The details need a live worker. The memo does not, but costs an event, so it is kept only roughly up to date. */
  private show(isMilestone = false): void {
    const progress = this.ledger.progress();
    workflow.setCurrentDetails(details(progress, workflow.workflowInfo().workflowId));
    if (!isMilestone && Date.now() < this.memoAt + memoEveryMs) return;
    this.memoAt = Date.now();
    workflow.upsertMemo({ progress: { ...progress, tables: [] } });
  }
}

import { Context } from '@temporalio/activity';
import { transientError } from '../contract/errors.ts';
import type { JobProgress } from '../contract/jobs.ts';
import { formatAge } from '../contract/units.ts';
import type { WaitWatch } from '../contract/waits.ts';

const tickMs = 1000;
/**
 * Heartbeats are spaced out because Temporal Cloud bills each one. An attempt times out after it misses three in a row.
 */
const ticksPerHeartbeat = 5;
/**
 * An attempt that makes no progress for this long is aborted. Known waits have shorter limits or are marked
 * `isPatient`, so this catches the rest, such as a hung disk.
 */
export const stuckMs = 300_000;
/** The value of PENDING_ACTIVITY_STATE_CANCEL_REQUESTED in Temporal's API. */
const cancelRequested = 3;

export type Report = Partial<JobProgress>;

/**
 * Sends a running attempt's heartbeats, which carry its progress, and detects an attempt that has stopped making
 * progress.
 */
export class Pulse {
  /** Aborts when the attempt has shown no sign of life for too long. */
  readonly stuck = new AbortController();
  private readonly context = Context.current();
  private readonly timer = setInterval(() => this.tick(), tickMs);
  private ticks = 0;
  // A retry's first heartbeats must not erase what the last attempt reported.
  private progress = (this.context.info.heartbeatDetails ?? {}) as Report;
  private hasReported = false;
  private isStopped = false;
  private waiting?: string;
  private life = { signs: '', at: Date.now() };

  constructor(
    private readonly waits: WaitWatch,
    private readonly onTick: (rows: number, waiting: string | undefined) => void,
  ) {}

  report(progress: Report): void {
    this.progress = progress;
    this.hasReported = true;
  }

  beat(): void {
    this.context.heartbeat({ ...this.progress, waiting: this.waiting, signsOfLife: undefined });
  }

  stop(): void {
    this.isStopped = true;
    clearInterval(this.timer);
  }

  private tick(): void {
    const { waiting, signsOfLife } = this.waits.look();
    this.waiting = (this.hasReported ? this.progress.waiting : undefined) ?? waiting;
    this.onTick(this.progress.rows ?? 0, this.waiting);
    const sinceHeartbeat = this.ticks++ % ticksPerHeartbeat;
    if (sinceHeartbeat === 0) this.beat();
    // A live mirror asks only once between two heartbeats, because asking is much of an idle worker's CPU time.
    else if (!this.progress.live || sinceHeartbeat === 3) void this.beatIfCancelled();

    const signs = JSON.stringify([signsOfLife, { ...this.progress, waiting: undefined, live: undefined }]);
    if (signs !== this.life.signs) this.life = { signs, at: Date.now() };
    else if (Date.now() >= this.life.at + stuckMs) {
      const what = this.waiting ? `, waiting for ${this.waiting}` : '';
      this.stuck.abort(transientError(`The attempt made no progress for ${formatAge(stuckMs)}${what}.`));
    }
  }

  /**
   * Heartbeats early if Temporal has cancelled or dropped this attempt, which an attempt learns only from the reply to
   * a heartbeat. Describing the workflow is not billed, so it can be done at every tick.
   */
  private async beatIfCancelled(): Promise<void> {
    const { client, info } = this.context;
    const { workflowId = '', runId } = info.workflowExecution ?? {};
    const run = await client
      .withDeadline(Date.now() + tickMs, () => client.workflow.getHandle(workflowId, runId).describe())
      .catch(() => undefined);
    const own = run?.raw.pendingActivities?.find(
      ({ activityId, attempt }) => activityId === info.activityId && attempt === info.attempt,
    );
    if (run && !this.isStopped && (!own || Number(own.state) === cancelRequested)) this.beat();
  }
}

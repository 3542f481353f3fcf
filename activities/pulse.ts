import { Context } from '@temporalio/activity';
import { transientError } from '../contract/errors.ts';
import type { JobProgress } from '../contract/jobs.ts';
import { formatAge } from '../contract/units.ts';
import type { WaitWatch } from '../contract/waits.ts';

const tickMs = 1000;
/** Temporal Cloud bills each heartbeat. Three in a row must be missed for an attempt to time out. */
const ticksPerHeartbeat = 5;
/** Every wait that is not patient has a shorter limit of its own, so this is for what has none, such as a hung disk. */
export const stuckMs = 300_000;
const cancelRequested = 3;

export type Report = Partial<JobProgress> & { tablesDone?: number };

/** A running attempt's heartbeats, which carry its progress, and the watch on whether it makes any. */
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
    [this.progress, this.hasReported] = [progress, true];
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
    if (this.ticks++ % ticksPerHeartbeat === 0) this.beat();
    else void this.beatIfUnwanted();

    const signs = JSON.stringify([signsOfLife, { ...this.progress, waiting: undefined }]);
    if (signs !== this.life.signs) this.life = { signs, at: Date.now() };
    else if (Date.now() >= this.life.at + stuckMs) {
      const what = this.waiting ? `, waiting for ${this.waiting}` : '';
      this.stuck.abort(transientError(`The attempt made no progress for ${formatAge(stuckMs)}${what}.`));
    }
  }

  /** Only the reply to a heartbeat stops an attempt. Asking whether that is wanted is not billed, so it is done oftener. */
  private async beatIfUnwanted(): Promise<void> {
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

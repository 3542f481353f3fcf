import { setTimeout as sleep } from 'node:timers/promises';
import type { Pace } from '../../contract/settings.ts';
import { waitingFor } from '../../contract/waits.ts';
import { overload, ownConnections } from '../mysql/load.ts';
import type { Session } from '../mysql/session.ts';

const checkEveryMs = 250;

/** Holds one connection's reads to the run's pace. */
export class Throttle {
  /** This connection's share of the rate. */
  bytesPerSecond = Infinity;
  /** When the bytes read so far are paid for. */
  private paidAt = 0;
  private checkedAt = -Infinity;

  constructor(
    private readonly pace: Pace,
    private readonly signal: AbortSignal,
    private readonly onWaiting: (reason: string | undefined) => void,
  ) {}

  /** Waits until the server can take another read. */
  async beforeRead(session: Session): Promise<void> {
    await this.settle();
    if (performance.now() - this.checkedAt >= checkEveryMs) {
      for (let reason; (reason = await overload(session, this.pace));) {
        this.onWaiting(reason);
        // Uneven, so that the ranges do not all come back at once.
        await this.sleep(500 + 1000 * Math.random());
      }
      this.onWaiting(undefined);
      this.checkedAt = performance.now();
    }
    const { maxBytesPerSecond, parallel } = this.pace;
    if (maxBytesPerSecond === undefined) return;
    // Only the server knows how many ranges are really being read, so it divides the rate.
    this.bytesPerSecond = maxBytesPerSecond / Math.min(parallel, Math.max(1, await ownConnections(session)));
    this.paidAt = Math.max(this.paidAt, performance.now());
  }

  /** For a read that never stops to ask again, and so takes the smallest share. */
  assumeAllReading(): void {
    this.bytesPerSecond = (this.pace.maxBytesPerSecond ?? Infinity) / this.pace.parallel;
  }

  spend(bytes: number): void {
    // A stall earns at most a second's credit.
    this.paidAt = Math.max(this.paidAt, performance.now() - 1000) + (1000 * bytes) / this.bytesPerSecond;
  }

  /** Waits until the bytes read are paid for, unless that is less than `slackMs` away. */
  settle(slackMs = 0): Promise<void> | undefined {
    const debt = this.paidAt - performance.now();
    return debt > slackMs ? this.sleep(debt) : undefined;
  }

  private sleep(ms: number): Promise<void> {
    return waitingFor(this.signal, { isPatient: true }, sleep(ms, undefined, { signal: this.signal }));
  }
}

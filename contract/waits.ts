// What an attempt is waiting for, so that a stall has a reason. Waits go by the attempt's signal, which reaches every
// session and store that it opens.

export interface Wait {
  /** As in "waiting for …". It names no value. Unset if the wait is the run's own choice. */
  what?: string;
  /** Any number that changes while bytes move. */
  moved?(): number;
  isSuspended?(): boolean;
  /** Finds a better `what`, once the wait has turned out to be long. */
  explain?(): Promise<string | undefined>;
  /** It may rightly take hours, because something else watches over it. */
  isPatient?: boolean;
}

interface OpenWait extends Wait {
  seen?: { moved?: number; at: number };
}

/** A wait in which nothing has moved for this long is shown. */
export const longWaitMs = 3000;

const watches = new WeakMap<AbortSignal, WaitWatch>();

export class WaitWatch {
  private readonly open = new Set<OpenWait>();
  private signsOfLife = 0;

  constructor(signal: AbortSignal) {
    watches.set(signal, this);
  }

  async during<Result>(wait: Wait, promise: Promise<Result>): Promise<Result> {
    const open = { ...wait };
    this.open.add(open);
    try {
      return await promise;
    } finally {
      this.open.delete(open);
      this.signsOfLife++;
    }
  }

  /** Call it often: waits are timed from here, so that they cost nothing else. `signsOfLife` grows unless all is stuck. */
  look(): { waiting?: string; signsOfLife: number } {
    const now = Date.now();
    let waiting: string | undefined;
    for (const wait of this.open) {
      if (wait.isSuspended?.()) {
        wait.seen = undefined;
        continue;
      }
      const moved = wait.moved?.();
      const hasMoved = !wait.seen || moved !== wait.seen.moved;
      if (hasMoved || wait.isPatient) this.signsOfLife++;
      if (hasMoved) wait.seen = { moved, at: now };
      else if (now >= (wait.seen?.at ?? now) + longWaitMs) {
        void wait.explain?.().then((what) => (wait.what = what ?? wait.what));
        wait.explain = undefined;
        waiting ??= wait.what;
      }
    }
    return { waiting, signsOfLife: this.signsOfLife };
  }
}

export const waitingFor = <Result>(
  signal: AbortSignal | undefined,
  wait: Wait,
  promise: Promise<Result>,
): Promise<Result> => (signal && watches.get(signal)?.during(wait, promise)) ?? promise;

/** A signal that either of two aborts, and whose waits are the first's. */
export function alsoAbortedBy(signal: AbortSignal, other: AbortSignal): AbortSignal {
  const [either, watch] = [AbortSignal.any([signal, other]), watches.get(signal)];
  if (watch) watches.set(either, watch);
  return either;
}

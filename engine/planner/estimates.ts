import type { Estimate } from './prober.ts';

const pageBytes = 15_000;

/**
 * Reads InnoDB's estimates for what they are. One is exact for up to about ten pages. Beyond that it is twice the truth,
 * and capped at half of the table's rows by its statistics, however stale those are.
 */
export class Estimates {
  /** The capped answer. */
  readonly cap: number;
  /** Exact answers lie below this, and doubled ones above. */
  private readonly exactLimit: number;

  constructor(
    private readonly tableRows: number,
    rowBytes: number,
    private readonly isInnodb: boolean,
  ) {
    this.cap = isInnodb ? Math.max(1, Math.floor(tableRows / 2)) : Infinity;
    this.exactLimit = (12 * pageBytes) / Math.min(rowBytes, pageBytes / 2);
  }

  /** Whether exact answers can pass the cap, so that only one that equals it is capped, and a sum would hide that. */
  get capIsLow(): boolean {
    return this.cap < this.exactLimit;
  }

  /** The answer to take for rows that the server would rather scan for. */
  get ofScan(): number {
    return this.isInnodb ? this.cap : this.tableRows;
  }

  read(answer: number): Estimate {
    if (this.capIsLow ? answer === this.cap : answer >= this.cap) {
      return { rows: this.capIsLow ? this.exactLimit / 2 : this.cap / 2, saturated: true, exact: false };
    }
    const exact = answer <= this.exactLimit;
    return { rows: this.isInnodb && !exact ? answer / 2 : answer, saturated: false, exact };
  }
}

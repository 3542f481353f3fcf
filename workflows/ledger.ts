import { shownFailures, type Job, type JobResult, type PartialResult, type PlanSummary } from '../contract/jobs.ts';
import type { Phase, Progress } from '../contract/results.ts';
import { sum } from '../contract/sums.ts';

/** All that a parent carries into its next run: a cursor and counts. */
export interface LedgerState {
  id: string;
  phase: Phase;
  paused: boolean;
  /** Which round of jobs it is in, and whether that has its plan. */
  round: number;
  isPlanned: boolean;
  plan: Pick<PlanSummary, 'jobs' | 'tables' | 'groups'>;
  /** The first round's counts, which are the run's, while a later round has taken their place. */
  setAside?: Pick<LedgerState, 'plan' | 'rows' | 'rangesDone'>;
  notes: string[];
  /** The jobs still to start are those requeued, and then those from `next` on. */
  next: number;
  requeued: number[];
  failed: number[];
  /** For each job that is partly done: its other tables, by their place in it. */
  unfinished: Record<number, number[]>;
  failedRanges: number;
  failures: Progress['failures'];
  /** For each table. */
  rows: number[];
  /** For each group of tables. */
  rangesDone: number[];
  sourceRowsRead: number;
  /** Time during which some job was running. */
  busyMs: number;
  /** When to stop waiting for `retryFailed`. */
  retryDeadline?: number;
}

export interface RunningJob {
  job: Job;
  rows: number;
  waiting?: string;
}

const maxCauseLength = 600;
const maxNotes = 10;

export function newLedgerState(id: string): LedgerState {
  return {
    ...{ id, phase: 'inspect', paused: false, round: 0, isPlanned: false, notes: [] },
    plan: { jobs: 0, tables: 0, groups: [] },
    ...{ next: 0, requeued: [], failed: [], unfinished: {}, failedRanges: 0, failures: [] },
    ...{ rows: [], rangesDone: [], sourceRowsRead: 0, busyMs: 0 },
  };
}

/** The account of a run's jobs. It decides nothing and calls nothing. */
export class Ledger {
  readonly running = new Map<number, RunningJob>();
  private countedAt = Date.now();

  constructor(readonly state: LedgerState) {}

  beginRound({ jobs, tables, groups, sourceRowsRead = 0, notes }: PlanSummary): void {
    const { state } = this;
    if (state.round > 0) state.setAside = { plan: state.plan, rows: state.rows, rangesDone: state.rangesDone };
    Object.assign(state, { isPlanned: true, next: 0, plan: { jobs, tables, groups } });
    state.rows = new Array<number>(tables).fill(0);
    state.rangesDone = groups.map(() => 0);
    state.sourceRowsRead += sourceRowsRead;
    this.note(notes);
  }

  endRound(): void {
    const { state } = this;
    Object.assign(state, state.setAside, { setAside: undefined, round: state.round + 1, isPlanned: false });
    state.next = state.plan.jobs;
  }

  note(notes: string[] = []): void {
    this.state.notes = [...new Set([...this.state.notes, ...notes])].slice(0, maxNotes);
  }

  /** The next jobs to start, in order. */
  pending(most: number): number[] {
    const { requeued, next, plan } = this.state;
    const indexes = requeued.slice(0, most);
    for (let index = next; index < plan.jobs && indexes.length < most; index++) indexes.push(index);
    return indexes;
  }

  /** Of the first pending job. */
  started(job: Job): void {
    this.countTime();
    if (this.state.requeued.shift() === undefined) this.state.next++;
    this.running.set(job.index, { job, rows: 0 });
  }

  finished(job: Job, result: JobResult): void {
    this.ended(job);
    this.count(job, result, []);
  }

  interrupted(job: Job): void {
    this.ended(job);
    this.state.requeued.push(job.index);
  }

  failed(job: Job, cause: string, partial?: PartialResult): void {
    this.ended(job);
    if (partial) this.count(job, partial, partial.failed);
    this.state.failed.push(job.index);
    this.state.failedRanges += this.unfinished(job).length;
    const failures = partial?.failures ?? [{ range: job.label, cause }];
    for (const { range, cause } of failures.slice(0, shownFailures - this.state.failures.length)) {
      this.state.failures.push({ range, cause: cause.slice(0, maxCauseLength) });
    }
  }

  /** Returns how many ranges it requeued. */
  requeueFailed(): number {
    const { requeued, failed, failedRanges } = this.state;
    const fresh = { failed: [], failedRanges: 0, failures: [], retryDeadline: undefined };
    Object.assign(this.state, fresh, { requeued: requeued.concat(failed) });
    return failedRanges;
  }

  progress(): Progress {
    const { id, phase, paused, plan, failures, notes, rangesDone, retryDeadline } = this.state;
    const running = [...this.running.values()];
    const tables = plan.groups.map(({ name, ranges, estimatedRows }, group) => ({
      ...{ name, rows: 0, estimatedRows },
      ranges: { total: ranges, done: rangesDone[group]! },
    }));
    this.state.rows.forEach((rows, table) => (tables[this.groupOf(table)]!.rows += rows));
    // The tables of a shared job are small, and count when it ends.
    for (const { job, rows } of running) if (job.tables === 1) tables[this.groupOf(job.firstTable)]!.rows += rows;
    for (const table of tables) {
      const isDone = table.ranges.done === table.ranges.total;
      table.estimatedRows = isDone ? table.rows : Math.max(table.rows, table.estimatedRows);
    }

    const rows = sum(tables.map((table) => table.rows));
    const estimatedRows = sum(tables.map((table) => table.estimatedRows));
    // Rows that a resume finds already copied are no sign of speed.
    const rowsRead = this.state.sourceRowsRead + sum(running.map((job) => job.rows));
    const busyMs = this.state.busyMs + (running.length > 0 ? Date.now() - this.countedAt : 0);
    // That rate says nothing of a later round.
    const rowsPerSecond = busyMs > 0 && !this.state.setAside ? Math.round((1000 * rowsRead) / busyMs) : 0;
    return {
      ...{ id, phase, paused },
      ranges: {
        total: sum(plan.groups.map((group) => group.ranges)),
        done: sum(rangesDone),
        running: sum(running.map(({ job }) => this.unfinished(job).length)),
        failed: this.state.failedRanges,
      },
      ...{ rows, estimatedRows, rowsPerSecond },
      secondsLeft: running.length > 0 && rowsPerSecond > 0 ? Math.ceil((estimatedRows - rows) / rowsPerSecond) : null,
      ...{ tables: tables.filter((table) => table.ranges.total > 0), failures, notes },
      waiting: running.find((job) => job.waiting)?.waiting ?? null,
      retryDeadline: retryDeadline === undefined ? null : new Date(retryDeadline).toISOString(),
    };
  }

  private unfinished(job: Job): number[] {
    return this.state.unfinished[job.index] ?? Array.from({ length: job.tables }, (_, offset) => offset);
  }

  /** A job that runs again reports all its tables again, and each must count once. */
  private count(job: Job, result: JobResult, failed: number[]): void {
    const before = this.unfinished(job);
    for (const offset of before.filter((offset) => !failed.includes(offset))) {
      this.state.rows[job.firstTable + offset]! += result.rows[offset]!;
      this.state.rangesDone[this.groupOf(job.firstTable + offset)]!++;
    }
    this.state.sourceRowsRead += result.sourceRowsRead;
    if (failed.length > 0) this.state.unfinished[job.index] = before.filter((offset) => failed.includes(offset));
    else delete this.state.unfinished[job.index];
  }

  private ended(job: Job): void {
    this.countTime();
    this.running.delete(job.index);
  }

  private countTime(): void {
    if (this.running.size > 0) this.state.busyMs += Date.now() - this.countedAt;
    this.countedAt = Date.now();
  }

  private groupOf(table: number): number {
    return Math.min(table, this.state.plan.groups.length - 1);
  }
}

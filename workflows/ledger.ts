import type { ErrorKind } from '../contract/errors.ts';
import {
  shownFailures,
  type Ending,
  type FailureFacts,
  type Job,
  type JobResult,
  type PartialResult,
  type PlanSummary,
} from '../contract/jobs.ts';
import type { Phase, Progress } from '../contract/results.ts';
import { sum } from '../contract/sums.ts';

/**
 * A parent workflow's position in its jobs, and its counts. This is plain data, so that it survives continue-as-new.
 */
export interface LedgerState {
  id: string;
  phase: Phase;
  paused: boolean;
  /** The index of the current round of jobs. A snapshot has two rounds: copying, and then patching. */
  round: number;
  /** Whether `plan` is the plan of the current round. */
  isPlanned: boolean;
  plan: Pick<PlanSummary, 'jobs' | 'tables' | 'groups'>;
  /** The counts of the first round, kept here while a later round counts its own jobs. They are the run's totals. */
  setAside?: Pick<LedgerState, 'plan' | 'rows' | 'rangesDone'>;
  notes: string[];
  /** The index of the first job that has never been started. */
  next: number;
  /** The indexes of the jobs that must run again. They start before job `next`. */
  requeued: number[];
  /** The indexes of the jobs that have failed and wait for the update `retryFailed`. */
  failed: number[];
  /** For each partly done job, by its index: the tables that it has not finished, as offsets from its first table. */
  unfinished: Record<number, number[]>;
  failedRanges: number;
  failures: Progress['failures'];
  /** The finished rows of each table, by table number. */
  rows: number[];
  /** The number of finished ranges in each of `plan.groups`. */
  rangesDone: number[];
  sourceRowsRead: number;
  /** The total time during which at least one job was running. */
  busyMs: number;
  /** The first failure of a job that no retry can cure. */
  incurable?: { kind: ErrorKind; message: string; facts: FailureFacts };
  /**
   * The time, in milliseconds since the epoch, at which the run stops waiting for the update `retryFailed` and fails.
   */
  retryDeadline?: number;
}

export interface RunningJob {
  job: Job;
  rows: number;
  waiting?: string;
}

const maxCauseLength = 600;
const maxNotes = 10;

const addTo = (counts: number[], index: number, more: number): void =>
  void (counts[index] = (counts[index] ?? 0) + more);

export function newLedgerState(id: string): LedgerState {
  return {
    id,
    phase: 'inspect',
    paused: false,
    round: 0,
    isPlanned: false,
    notes: [],
    plan: { jobs: 0, tables: 0, groups: [] },
    next: 0,
    requeued: [],
    failed: [],
    unfinished: {},
    failedRanges: 0,
    failures: [],
    rows: [],
    rangesDone: [],
    sourceRowsRead: 0,
    busyMs: 0,
  };
}

/** Keeps track of which jobs are pending, running, done and failed. It makes no decisions and no calls to Temporal. */
export class Ledger {
  readonly running = new Map<number, RunningJob>();
  /** What the parent's own activity, such as planning or sealing, is waiting for. */
  stepWaiting?: string;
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

  /** The indexes of the next jobs to start, in order. */
  pending(most: number): number[] {
    const { requeued, next, plan } = this.state;
    const indexes = requeued.slice(0, most);
    for (let index = next; index < plan.jobs && indexes.length < most; index++) indexes.push(index);
    return indexes;
  }

  /** Records that a job has started. It must be the first of the pending jobs. */
  started(job: Job, soFar: Omit<RunningJob, 'job'> = { rows: 0 }): void {
    this.countTime();
    if (this.state.requeued.shift() === undefined) this.state.next++;
    this.running.set(job.index, { job, ...soFar });
  }

  ended(job: Job, ending: Ending): void {
    this.countTime();
    this.running.delete(job.index);
    if (ending.kind === 'completed') this.count(job, ending.result, []);
    else if (ending.kind === 'lost') this.state.requeued.push(job.index);
    else {
      const { cause, partial, incurable } = ending;
      this.failed(job, cause, partial);
      // The cause of a job of several tables already begins with the table's name.
      if (incurable) this.state.incurable ??= { ...incurable, message: partial ? cause : `${job.label}: ${cause}` };
    }
  }

  /**
   * The state to continue as new with. The running jobs are put first in the queue, where the next run's `started`
   * expects them.
   */
  carried(running: Job[]): LedgerState {
    this.countTime();
    return { ...this.state, requeued: [...running.map(({ index }) => index), ...this.state.requeued] };
  }

  /** Queues the failed jobs again, and returns how many ranges they hold. */
  requeueFailed(): number {
    const { requeued, failed, failedRanges } = this.state;
    const fresh = { failed: [], failedRanges: 0, failures: [], retryDeadline: undefined };
    Object.assign(this.state, fresh, { requeued: requeued.concat(failed) });
    return failedRanges;
  }

  progress(): Progress {
    const { id, phase, paused, plan, failures, notes, rangesDone, retryDeadline } = this.state;
    const running = [...this.running.values()];
    const tables = this.progressByGroup(running);
    const rows = sum(tables.map((table) => table.rows));
    const estimatedRows = sum(tables.map((table) => table.estimatedRows));
    const rowsPerSecond = this.rowsPerSecond(running);
    // The time left is computed from the estimated number of rows. Once the run has read that many rows, the estimate has
    // proved too low, so the run reports no time left.
    const canTellTimeLeft = running.length > 0 && rowsPerSecond > 0 && rows < estimatedRows;
    return {
      id,
      phase,
      paused,
      ranges: {
        total: sum(plan.groups.map((group) => group.ranges)),
        done: sum(rangesDone),
        running: sum(running.map(({ job }) => this.unfinished(job).length)),
        failed: this.state.failedRanges,
      },
      rows,
      estimatedRows,
      rowsPerSecond,
      secondsLeft: canTellTimeLeft ? Math.ceil((estimatedRows - rows) / rowsPerSecond) : null,
      tables: tables.filter((table) => table.ranges.total > 0),
      failures,
      notes,
      waiting: running.find((job) => job.waiting)?.waiting ?? this.stepWaiting ?? this.runningView() ?? null,
      retryDeadline: retryDeadline === undefined ? null : new Date(retryDeadline).toISOString(),
    };
  }

  private progressByGroup(running: RunningJob[]): Progress['tables'] {
    const rowsByGroup: number[] = [];
    this.state.rows.forEach((rows, tableNumber) => addTo(rowsByGroup, this.groupOf(tableNumber), rows));
    // A job of several tables reports only one total. Its tables are small, so their rows are counted when it ends.
    for (const { job, rows } of running) if (job.tables === 1) addTo(rowsByGroup, this.groupOf(job.firstTable), rows);
    return this.state.plan.groups.map(({ name, ranges: total, estimatedRows }, group) => {
      const rows = rowsByGroup[group] ?? 0;
      const done = this.state.rangesDone[group] ?? 0;
      return {
        name,
        rows,
        estimatedRows: done === total ? rows : Math.max(rows, estimatedRows),
        ranges: { total, done },
      };
    });
  }

  /** The average rate so far, scaled by the share of the running jobs that are not stalled. */
  private rowsPerSecond(running: RunningJob[]): number {
    const { state } = this;
    // Only rows that were really read count, because a resumed run finds others already copied.
    const rowsRead = state.sourceRowsRead + sum(running.map((job) => job.rows));
    const busyMs = state.busyMs + (running.length > 0 ? Date.now() - this.countedAt : 0);
    const isHalted = state.paused || state.retryDeadline !== undefined;
    const moving = running.filter(({ waiting }) => !waiting);
    const shareMoving = running.length > 0 ? moving.length / running.length : Number(!isHalted);
    // The rate of the first round says nothing about a later round, which therefore shows none.
    return busyMs > 0 && !state.setAside ? Math.round((1000 * rowsRead * shareMoving) / busyMs) : 0;
  }

  private runningView(): string | undefined {
    const [running] = this.state.phase === 'views' ? this.running.values() : [];
    return running && `the view ${running.job.label}`;
  }

  /** The tables that a job has not finished, as offsets from its first table. */
  private unfinished(job: Job): number[] {
    return this.state.unfinished[job.index] ?? Array.from({ length: job.tables }, (_, offset) => offset);
  }

  /**
   * Adds a job's rows to the totals. A job that runs again reports all of its tables again, so tables that were counted
   * before are skipped.
   */
  private count(job: Job, result: JobResult, failed: number[]): void {
    const before = this.unfinished(job);
    for (const [offset, rows] of result.rows.entries()) {
      if (!before.includes(offset) || failed.includes(offset)) continue;
      addTo(this.state.rows, job.firstTable + offset, rows);
      addTo(this.state.rangesDone, this.groupOf(job.firstTable + offset), 1);
    }
    this.state.sourceRowsRead += result.sourceRowsRead;
    if (failed.length > 0) this.state.unfinished[job.index] = before.filter((offset) => failed.includes(offset));
    else delete this.state.unfinished[job.index];
  }

  private failed(job: Job, cause: string, partial?: PartialResult): void {
    if (partial) this.count(job, partial, partial.failed);
    this.state.failed.push(job.index);
    this.state.failedRanges += this.unfinished(job).length;
    const failures = partial?.failures ?? [{ range: job.label, cause }];
    for (const { range, cause } of failures.slice(0, shownFailures - this.state.failures.length)) {
      this.state.failures.push({ range, cause: cause.slice(0, maxCauseLength) });
    }
  }

  private countTime(): void {
    if (this.running.size > 0) this.state.busyMs += Date.now() - this.countedAt;
    this.countedAt = Date.now();
  }

  /** Each of the first tables is a group of its own, and the last group holds all the other tables. */
  private groupOf(tableNumber: number): number {
    return Math.min(tableNumber, this.state.plan.groups.length - 1);
  }
}

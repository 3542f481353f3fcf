import type { Cause } from './causes.ts';
import { RangesnapError, type ErrorKind } from './errors.ts';
import type { KeepRules } from './keep-rules.ts';
import type { Work } from './manifest.ts';
import type { LiveProgress, MirrorPreview, RestoreResult } from './results.ts';
import type { Resume } from './resume.ts';
import type { LoadLimits } from './settings.ts';
import type { Starter } from './starter.ts';
import type { Choice } from './suspects.ts';

// The values that pass between workflows and activities. Temporal's history stores them, so they hold only references
// and counts, and never a key or a row.

/** Where a run keeps its work, and how much load it may put on the server. */
export interface RunRef {
  destination: string;
  id: string;
  loadLimits: LoadLimits;
  /** Who started the run, which decides whether errors name flags or input fields. Unset means `temporal`. */
  starter?: Starter;
  /** In a mirror: the sequence number that the run's snapshot will have when it is committed. */
  sequence?: number;
}

export interface RestoreRef extends RunRef {
  snapshotId: string;
  /** Set if `destination` is one snapshot's folder under another name than its id. */
  isSnapshotFolder?: boolean;
  target?: string;
  /** The server that the restore began on. */
  serverId: string;
}

/** What a run's first step tells its workflow. */
export interface Inspection<Ref extends RunRef = RunRef> {
  ref: Ref;
  /** There are no jobs to run: the manifest exists already, or this is a dry run. */
  finished: boolean;
  /** How long failed jobs wait for a retry. Unset if the input gives no retry window. */
  retryWindowMs?: number;
  resumeCommand: string;
  resume: Resume;
  notes?: string[];
}

/** An inspection as the engine returns it, before the activity adds the command that resumes the run. */
export type Inspected<Worded extends Inspection> = Omit<Worded, 'resumeCommand'>;

export interface RestoreInspection extends Inspection<RestoreRef> {
  result: RestoreResult;
  /** Whether some tables have conditions. */
  isFiltered?: boolean;
  /** The staging databases that can be dropped if the restore stops before its swap, or undoes it. */
  stagingDatabases: string[];
}

export interface CreatedObjects extends Pick<RestoreResult, 'objects' | 'notes'> {
  /** The messages about the schema objects, accounts and rights that the target refused, and about definers without rights. */
  failures: string[];
}

export interface SnapshotInspection extends Inspection {
  /** Whether the run ends with a seal, which a per-range snapshot does not. */
  isSealed: boolean;
  /** Whether the run reads the binary log to find the changed keys. */
  follows: boolean;
  /** Whether the run starts from an earlier snapshot, and so needs the binary log from before its own floor. */
  hasBase: boolean;
  /** Set if a refresh found no change and writes nothing. `ref` then refers to the newest snapshot. */
  skipped?: boolean;
  /** What a dry run of a mirror has found. */
  preview?: MirrorPreview;
  /** Set if a mirror has materialized views: the rules by which old snapshots expire once the views are refreshed. */
  afterViews?: KeepRules;
}

/** The work of one child workflow: one range, or several small tables whole. */
export interface Job {
  index: number;
  label: string;
  /** The position of the job's first table in the run's list, which is largest first. Its other tables follow directly. */
  firstTable: number;
  tables: number;
  /** The index of the job's range if the job has one table, and otherwise 0. */
  range: number;
  connections: number;
  /** The tables within the job's span that need no work, as offsets from `firstTable`. */
  idle?: number[];
}

export interface JobResult {
  /** For each of the job's tables: the rows in its parts, whichever attempt wrote them. */
  rows: number[];
  sourceRowsRead: number;
}

/** The result of a job in which some tables failed permanently, and the others were copied. */
export interface PartialResult extends JobResult {
  /** The failed tables, by their offset from the job's first. Their `rows` are 0. */
  failed: number[];
  /** The labels and error messages of the first few failed tables. */
  failures: { range: string; cause: string }[];
}

export interface TableFailure {
  offset: number;
  range: string;
  error: RangesnapError;
}

/** Thrown by a job in which some tables failed permanently. It carries the result of the other tables. */
export class TablesFailed extends RangesnapError {
  constructor(
    private readonly result: JobResult,
    private readonly failures: [TableFailure, ...TableFailure[]],
  ) {
    // An error that ends the run comes first, because it is the one that the run reports.
    failures.sort((one, other) => Number(other.error.endsRun) - Number(one.error.endsRun));
    const [{ range, error }] = failures;
    super(error.kind, `${range}: ${error.message}`);
    this.endsRun = error.endsRun;
  }

  override messageFor(starter?: Starter): string {
    const [{ range, error }] = this.failures;
    return `${range}: ${error.messageFor(starter)}`;
  }

  partialFor(starter?: Starter): PartialResult {
    const shown = this.failures.slice(0, shownFailures);
    return {
      ...this.result,
      failed: this.failures.map(({ offset }) => offset),
      failures: shown.map(({ range, error }) => ({ range, cause: error.messageFor(starter) })),
    };
  }
}

/** What a workflow can learn from a failed activity, besides the error's kind and message. */
export interface FailureFacts {
  code?: Cause['code'];
  /** No retry can cure the error. */
  endsRun?: boolean;
  choices?: Choice[];
}

/** How a child workflow ended. It is `lost` if it was terminated, or Temporal no longer knows it. */
export type Ending =
  | { kind: 'completed'; result: JobResult }
  | { kind: 'failed'; cause: string; partial?: PartialResult; incurable?: { kind: ErrorKind; facts: FailureFacts } }
  | { kind: 'lost' };

export interface JobProgress extends Partial<TableProgress> {
  rows: number;
  sourceRowsRead: number;
  sourceBytesRead?: number;
  /** What the job is waiting for, if it is stalled. */
  waiting?: string;
  /** A counter from the thread's `WaitWatch`, which stops growing if the job is stuck. */
  signsOfLife?: number;
  /** The work that this attempt has done, for the metrics. */
  work?: Partial<Work>;
  /** Set by a live mirror. */
  live?: LiveReport;
}

/** A line of a run's progress. It is one table, except that the last group may stand for all remaining tables. */
export interface TableGroup {
  name: string;
  ranges: number;
  estimatedRows: number;
}

export interface PlanSummary {
  jobs: number;
  tables: number;
  groups: TableGroup[];
  /** The first page of jobs, so that most runs need no further activity to read their jobs. */
  firstJobs: Job[];
  /** The rows that were read from the source while the plan was made. */
  sourceRowsRead?: number;
  notes?: string[];
}

export const jobsPerPage = 200;
export const maxGroups = 40;
export const shownFailures = 10;

export interface JobTask<Ref extends RunRef = RunRef> {
  ref: Ref;
  job: Job;
}

/** How many tables an activity has finished, and how many it has to work on in all. */
export interface TableProgress {
  tablesDone: number;
  tables: number;
}

export type ReportTables = (progress: TableProgress) => void;

/** What a live mirror's long activity tells its workflow. */
export interface LiveReport extends Omit<LiveProgress, 'run'> {
  hasViews: boolean;
}

import { Context } from '@temporalio/activity';
import { transientError } from '../contract/errors.ts';
import type {
  CreatedObjects,
  Job,
  PlanSummary,
  ReportTables,
  RestoreInspection,
  RestoreRef,
} from '../contract/jobs.ts';
import type { RestoreResult } from '../contract/results.ts';
import type { ExpectedServer, Starter } from '../contract/starter.ts';
import { createObjects } from '../engine/restore/create-objects.ts';
import { keepMatching, swapIn, undoSwap } from '../engine/restore/finish.ts';
import { inspectRestore } from '../engine/restore/inspect-restore.ts';
import { prepareRestore, readRestoreJobs } from '../engine/restore/prepare.ts';
import { control, inRestore, type RestoreRun } from '../engine/restore/restore-run.ts';
import { verifyRestore } from '../engine/restore/verify-restore.ts';
import { adapt, adaptInspection } from './adapt.ts';

/** A restore's activities on the workflows' own queue. */
export interface RestoreActivities {
  inspectRestore: (
    input: unknown,
    newId: string,
    starter?: Starter,
    expects?: ExpectedServer[],
  ) => Promise<RestoreInspection>;
  prepareRestore: (ref: RestoreRef) => Promise<PlanSummary | undefined>;
  readRestoreJobs: (ref: RestoreRef, indexes: number[]) => Promise<Job[]>;
  /** Compares the staged tables with the snapshot, and returns notes on the differences that are allowed. */
  verifyRestore: (ref: RestoreRef) => Promise<string[]>;
  swapIn: (ref: RestoreRef) => Promise<void>;
  undoSwap: (ref: RestoreRef) => Promise<'committed' | 'undone'>;
  keepMatching: (ref: RestoreRef) => Promise<Pick<RestoreResult, 'rows' | 'restored'>>;
  createObjects: (ref: RestoreRef) => Promise<CreatedObjects>;
  dropStaging: (ref: RestoreRef) => Promise<void>;
}

const describeMs = 5000;

/** Whether somebody has asked to cancel the activity's workflow. False if Temporal does not say. */
async function isRunCancelled(): Promise<boolean> {
  const { client, info } = Context.current();
  const { workflowId = '', runId } = info.workflowExecution ?? {};
  const run = await client
    .withDeadline(Date.now() + describeMs, () => client.workflow.getHandle(workflowId, runId).describe())
    .catch(() => undefined);
  return run?.raw.workflowExtendedInfo?.cancelRequested ?? false;
}

/**
 * Asks Temporal about cancellation before it swaps. A cancellation that came while no worker was running reaches an
 * activity only after the activity has begun, which is too late to stop a swap.
 */
async function swapUnlessCancelled(run: RestoreRun, report: ReportTables): Promise<void> {
  if ((await isRunCancelled()) && (await undoSwap(run)) === 'undone') {
    throw transientError('The restore is being cancelled, so nothing was swapped in.');
  }
  await swapIn(run, report);
}

export function restoreActivities(allowed: string[]): RestoreActivities {
  const step = <Result>(
    ref: RestoreRef,
    work: (run: RestoreRun, report: ReportTables) => Promise<Result>,
  ): Promise<Result> =>
    adapt(ref, (signal, report) => inRestore(ref, { allowed, signal }, control, (run) => work(run, report)));

  return {
    inspectRestore: (input, newId, starter, expects) =>
      adaptInspection((signal) => inspectRestore(input, newId, { allowed, signal, starter, expects }), starter),
    prepareRestore: (ref) => step(ref, prepareRestore),
    readRestoreJobs: (ref, indexes) => step(ref, (run) => readRestoreJobs(run, indexes)),
    verifyRestore: (ref) => step(ref, verifyRestore),
    swapIn: (ref) => step(ref, swapUnlessCancelled),
    undoSwap: (ref) => step(ref, undoSwap),
    keepMatching: (ref) => step(ref, keepMatching),
    createObjects: (ref) => step(ref, createObjects),
    dropStaging: (ref) => step(ref, (run) => run.staging.drop()),
  };
}

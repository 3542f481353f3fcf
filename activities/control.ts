import { activityInfo } from '@temporalio/activity';
import type { Inspection, Job, PlanSummary, RunRef } from '../contract/jobs.ts';
import type { SnapshotResult } from '../contract/results.ts';
import { inspect } from '../engine/inspect.ts';
import { probe, readJobs, type ReportTables } from '../engine/probe.ts';
import { publish } from '../engine/publish.ts';
import { inRun, type Run } from '../engine/run.ts';
import { verifyRun } from '../engine/verify-run.ts';
import { adapt } from './adapt.ts';

/** The activities on the workflows' own queue. Those that can return nothing do so if the snapshot already exists. */
export interface ControlActivities {
  inspect: (input: unknown, newId: string) => Promise<Inspection>;
  probe: (ref: RunRef) => Promise<PlanSummary | undefined>;
  readJobs: (ref: RunRef, indexes: number[]) => Promise<Job[] | undefined>;
  verify: (ref: RunRef, reportedRows: number[]) => Promise<void>;
  publish: (ref: RunRef) => Promise<Omit<SnapshotResult, 'sourceRowsRead'>>;
}

export function controlActivities(allowed: string[]): ControlActivities {
  const step = <Result>(
    ref: RunRef,
    work: (run: Run, report: ReportTables) => Promise<Result>,
  ): Promise<Result | undefined> =>
    adapt((signal, report) => inRun(ref, { allowed, signal }, (run) => work(run, report)));

  return {
    inspect: (input, newId) => adapt((signal) => inspect(input, newId, activityInfo().taskQueue, { allowed, signal })),
    probe: (ref) => step(ref, probe),
    readJobs: (ref, indexes) => step(ref, (run) => readJobs(run, indexes)),
    verify: (ref, reportedRows) => step(ref, (run, report) => verifyRun(run, reportedRows, report)),
    publish: (ref) => adapt((signal, report) => publish(ref, { allowed, signal }, report)),
  };
}

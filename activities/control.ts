import type { Job, PlanSummary, ReportTables, RunRef, SnapshotInspection } from '../contract/jobs.ts';
import type { SnapshotResult } from '../contract/results.ts';
import type { ExpectedServer, Starter } from '../contract/starter.ts';
import { inRun, type Run } from '../engine/run/run.ts';
import { inspect } from '../engine/snapshot/inspect/inspect.ts';
import { probe, readJobs } from '../engine/snapshot/probe/probe.ts';
import { publish } from '../engine/snapshot/publish/publish.ts';
import { verifyRun } from '../engine/snapshot/publish/verify-run.ts';
import { inspectRefresh } from '../engine/snapshot/refresh/inspect-refresh.ts';
import { readPatchJobs } from '../engine/snapshot/seal/sealed.ts';
import { adapt, adaptInspection } from './adapt.ts';
import { noteSuccess } from './meter.ts';

/** The activities on the workflows' own queue. Those that can return nothing do so if the snapshot already exists. */
export interface ControlActivities {
  inspect: (
    input: unknown,
    newId: string,
    starter?: Starter,
    expects?: ExpectedServer[],
  ) => Promise<SnapshotInspection>;
  inspectRefresh: (
    input: unknown,
    newId: string,
    starter?: Starter,
    expects?: ExpectedServer[],
  ) => Promise<SnapshotInspection>;
  probe: (ref: RunRef) => Promise<PlanSummary | undefined>;
  readJobs: (ref: RunRef, indexes: number[]) => Promise<Job[] | undefined>;
  readPatchJobs: (ref: RunRef, indexes: number[]) => Promise<Job[] | undefined>;
  verify: (ref: RunRef, reportedRows: number[]) => Promise<void>;
  publish: (ref: RunRef) => Promise<Omit<SnapshotResult, 'sourceRowsRead'>>;
}

export function controlActivities(allowed: string[]): ControlActivities {
  const step = <Result>(
    ref: RunRef,
    work: (run: Run, report: ReportTables) => Promise<Result>,
  ): Promise<Result | undefined> =>
    adapt(ref, (signal, report) => inRun(ref, { allowed, signal }, (run) => work(run, report)));

  return {
    inspect: (input, newId, starter, expects) =>
      adaptInspection((signal) => inspect(input, newId, { allowed, signal, expects }), starter),
    inspectRefresh: (input, newId, starter, expects) =>
      adaptInspection((signal) => inspectRefresh(input, newId, { allowed, signal, expects }), starter),
    probe: (ref) => step(ref, probe),
    readJobs: (ref, indexes) => step(ref, (run) => readJobs(run, indexes)),
    readPatchJobs: (ref, indexes) => step(ref, (run) => readPatchJobs(run, indexes)),
    verify: (ref, reportedRows) => step(ref, (run, report) => verifyRun(run, reportedRows, report)),
    publish: (ref) =>
      adapt(ref, async (signal, report) => {
        const result = await publish(ref, { allowed, signal }, report);
        noteSuccess(ref.destination);
        return result;
      }),
  };
}

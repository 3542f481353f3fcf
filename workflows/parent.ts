import * as workflow from '@temporalio/workflow';
import { failureTypes } from '../contract/errors.ts';
import { rootCause } from '../contract/failure-chain.ts';
import type { Inspection, Job, PlanSummary } from '../contract/jobs.ts';
import { makeId } from '../contract/names.ts';
import { resumeAdvice } from '../contract/progress-text.ts';
import type { Phase } from '../contract/results.ts';
import { ageOf, defaults } from '../contract/settings.ts';
import { newLedgerState, type LedgerState } from './ledger.ts';
import { Supervisor } from './supervisor.ts';

/** Internal: what one run of a workflow hands to the next when it continues as new. */
export interface Carried<Inspected> {
  inspection: Inspected;
  state: LedgerState;
}

/** What sets one kind of parent apart. `plan` and `readJobs` return nothing if no job is left to run. */
export interface Steps<Inspected extends Inspection, Result> {
  phases: { plan: Phase; jobs: Phase };
  childType: string;
  inspect(newId: string): Promise<Inspected>;
  plan(ref: Inspected['ref']): Promise<PlanSummary | undefined>;
  readJobs(ref: Inspected['ref'], indexes: number[]): Promise<Job[] | undefined>;
  finish(inspection: Inspected, supervisor: Supervisor): Promise<Result>;
}

/** A run left waiting would make its Schedule skip every later one, silently. */
function defaultRetryWindow(): number {
  const attributes = workflow.workflowInfo().typedSearchAttributes.getAll();
  return attributes.some(({ key }) => key.name === 'TemporalScheduledById') ? 0 : ageOf(defaults.retryWindow);
}

/** The course of every parent: inspect, plan, one child for each job, finish. */
export async function runParent<Inspected extends Inspection, Result>(
  input: unknown,
  carried: Carried<Inspected> | undefined,
  steps: Steps<Inspected, Result>,
): Promise<Result> {
  const { startTime, firstExecutionRunId, continuedFromExecutionRunId } = workflow.workflowInfo();
  if (carried !== undefined && !continuedFromExecutionRunId) {
    throw workflow.ApplicationFailure.nonRetryable('The workflow takes one input, a JSON object.', failureTypes.usage);
  }
  // A reset keeps both of these, so it finds the same run's receipts.
  const state = carried?.state ?? newLedgerState(makeId(startTime, firstExecutionRunId));
  const supervisor = new Supervisor(state);
  let inspection = carried?.inspection;
  try {
    inspection ??= await steps.inspect(state.id);
    state.id = inspection.ref.id;
    // A cancelled workflow has no message of its own to say this in.
    workflow.upsertMemo({ resume: inspection.resumeCommand });
    if (!inspection.finished && !(await runJobs(supervisor, inspection, steps, carried !== undefined))) {
      await workflow.continueAsNew<(input: unknown, carried: Carried<Inspected>) => Promise<Result>>(input, {
        inspection,
        state,
      });
    }
    const result = await steps.finish(inspection, supervisor);
    supervisor.setPhase('done');
    return result;
  } catch (error) {
    if (!(error instanceof workflow.TemporalFailure)) throw error;
    supervisor.setPhase(workflow.isCancellation(error) ? 'cancelled' : 'failed');
    if (workflow.isCancellation(error)) throw error;
    const { kind, message } = rootCause(error);
    const advice = inspection && kind !== 'verification' ? `\n${resumeAdvice(inspection.resumeCommand)}` : '';
    const failure = workflow.ApplicationFailure.nonRetryable(message + advice, failureTypes[kind]);
    failure.stack = '';
    throw failure;
  }
}

/** False if the parent must continue as new first. */
async function runJobs<Inspected extends Inspection>(
  supervisor: Supervisor,
  { ref, retryWindowMs }: Inspected,
  steps: Steps<Inspected, unknown>,
  isPlanned: boolean,
): Promise<boolean> {
  let knownJobs: Job[] = [];
  if (!isPlanned) {
    await supervisor.enter(steps.phases.plan);
    const plan = await steps.plan(ref);
    if (!plan) return true;
    supervisor.ledger.setPlan(plan);
    knownJobs = plan.firstJobs;
  }
  supervisor.setPhase(steps.phases.jobs);
  return supervisor.runJobs({
    childType: steps.childType,
    childArgs: (job) => [{ ref, job }],
    readJobs: (indexes) => steps.readJobs(ref, indexes),
    knownJobs,
    parallel: ref.pace.parallel,
    retryWindowMs: retryWindowMs ?? defaultRetryWindow(),
  });
}

import * as workflow from '@temporalio/workflow';
import type { ControlActivities, Inspection } from '../activities/control.ts';
import { failureTypes } from '../contract/errors.ts';
import { rootCause } from '../contract/failure-chain.ts';
import type { SnapshotInput } from '../contract/input.ts';
import type { Job } from '../contract/jobs.ts';
import { makeId } from '../contract/names.ts';
import { resumeAdvice } from '../contract/progress-text.ts';
import type { SnapshotResult } from '../contract/results.ts';
import { ageOf, defaults } from '../contract/settings.ts';
import { newLedgerState, type LedgerState } from './ledger.ts';
import { brief, patient } from './policies.ts';
import { Supervisor } from './supervisor.ts';

/** Internal: what one run of the workflow hands to the next when it continues as new. */
interface Carried {
  inspection: Inspection;
  state: LedgerState;
}

const activities = (summary: string, policy = patient): ControlActivities =>
  workflow.proxyActivities<ControlActivities>({ ...policy, summary });

/** A run left waiting would make its Schedule skip every later one, silently. */
function defaultRetryWindow(): number {
  const attributes = workflow.workflowInfo().typedSearchAttributes.getAll();
  return attributes.some(({ key }) => key.name === 'TemporalScheduledById') ? 0 : ageOf(defaults.retryWindow);
}

/** Copies MySQL tables to a destination as Parquet. */
export async function snapshot(input: SnapshotInput, carried?: Carried): Promise<SnapshotResult> {
  const { startTime, firstExecutionRunId, continuedFromExecutionRunId } = workflow.workflowInfo();
  if (carried !== undefined && !continuedFromExecutionRunId) {
    throw workflow.ApplicationFailure.nonRetryable('The workflow takes one input, a JSON object.', failureTypes.usage);
  }
  // A reset keeps both of these, so it finds the same run in the destination.
  const state = carried?.state ?? newLedgerState(makeId(startTime, firstExecutionRunId));
  const supervisor = new Supervisor(state);
  let inspection = carried?.inspection;
  try {
    inspection ??= await activities('Check the input and read the schemas', brief).inspect(input, state.id);
    const { ref } = inspection;
    state.id = ref.id;
    // A cancelled workflow has no message of its own to say this in.
    workflow.upsertMemo({ resume: inspection.resumeCommand });
    if (!inspection.finished) await copyAndVerify(supervisor, input, inspection, carried !== undefined);

    await supervisor.enter('publish');
    const result = await activities('Publish the parts and the manifest').publish(ref);
    supervisor.setPhase('done');
    return { ...result, sourceRowsRead: state.sourceRowsRead };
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

async function copyAndVerify(
  supervisor: Supervisor,
  input: SnapshotInput,
  inspection: Inspection,
  isPlanned: boolean,
): Promise<void> {
  const { ref } = inspection;
  const { ledger, state } = supervisor;
  let knownJobs: Job[] = [];
  if (!isPlanned) {
    await supervisor.enter('probe');
    const plan = await activities('Find the boundaries').probe(ref);
    if (!plan) return;
    ledger.setPlan(plan);
    knownJobs = plan.firstJobs;
  }

  supervisor.setPhase('copy');
  const isDone = await supervisor.runJobs({
    childType: 'copyRange',
    childArgs: (job) => [{ ref, job }],
    readJobs: (indexes) => activities('Read the next ranges of the plan').readJobs(ref, indexes),
    knownJobs,
    parallel: ref.pace.parallel,
    retryWindowMs: inspection.retryWindowMs ?? defaultRetryWindow(),
  });
  if (!isDone) await workflow.continueAsNew<typeof snapshot>(input, { inspection, state });

  await supervisor.enter('verify');
  await activities('Verify the boundaries, the parts and the row totals').verify(ref, state.rows);
}

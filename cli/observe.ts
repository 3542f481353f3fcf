import type { Client, WorkflowExecutionDescription } from '@temporalio/client';
import { usageError } from '../contract/errors.ts';
import type { JobProgress, TableProgress } from '../contract/jobs.ts';
import { printable, shellWord } from '../contract/names.ts';
import type { Progress } from '../contract/results.ts';
import { resumeAdvice, runTypes } from '../contract/resume.ts';
import { defaults } from '../contract/settings.ts';
import { WorkflowNotFoundError } from '../workers/client-sdk.ts';
import { connectClient, hasPollers } from '../workers/temporal-client.ts';
import { temporalConfig } from '../workers/temporal-config.ts';

/** How long to wait for a worker's answer to a query, before assuming that no worker is running. */
const queryMs = 4000;

/** Asks a worker for a run's progress. Returns undefined if no worker answers. */
export async function queryProgress(client: Client, workflowId: string): Promise<Progress | undefined> {
  const handle = client.workflow.getHandle(workflowId);
  const progress = await client
    .withDeadline(Date.now() + queryMs, () => handle.query<Progress>('progress'))
    .catch(() => undefined);
  return progress?.phase === 'live' && !progress.paused ? withLatestLag(client, workflowId, progress) : progress;
}

/** Returns the progress in the last heartbeat of a workflow's pending activity, or an empty object if there is none. */
function lastHeartbeat(client: Client, run: WorkflowExecutionDescription | undefined): Partial<JobProgress> {
  const [payload] =
    run?.raw.pendingActivities?.flatMap(({ heartbeatDetails }) => heartbeatDetails?.payloads ?? []) ?? [];
  return payload ? client.options.loadedDataConverter.payloadConverter.fromPayload(payload) : {};
}

/** Returns how many tables a run's pending activity has finished, or undefined if that activity does not count tables. */
export function tableProgressOf(client: Client, run: WorkflowExecutionDescription): TableProgress | undefined {
  const { tablesDone, tables } = lastHeartbeat(client, run);
  return tablesDone === undefined || tables === undefined ? undefined : { tablesDone, tables };
}

/** A live mirror's workflow hears of its lag only twice a minute, and its activity's last heartbeat is more recent. */
async function withLatestLag(client: Client, workflowId: string, progress: Progress): Promise<Progress> {
  const run = await describeRun(client, workflowId).catch(() => undefined);
  const { live, waiting = null } = lastHeartbeat(client, run);
  if (!live) return progress;
  const { currentAt, lagSeconds, snapshot, heldBack } = live;
  return { ...progress, waiting, mirror: { ...progress.mirror, currentAt, lagSeconds, snapshot, heldBack } };
}

/** Asks the Temporal server about a run, which needs no worker. Throws unless the workflow is a run with progress. */
export async function describeRun(client: Client, workflowId: string): Promise<WorkflowExecutionDescription> {
  const name = printable(workflowId);
  const description = await client
    .withDeadline(Date.now() + 10_000, () => client.workflow.getHandle(workflowId).describe())
    .catch((error: unknown) => {
      if (!(error instanceof WorkflowNotFoundError)) throw error;
      throw usageError(`There is no workflow ${name} in the namespace ${client.options.namespace}. Check its id.`);
    });
  if (runTypes.some((type) => type === description.type)) return description;
  if (description.type === 'prune') {
    throw usageError(`${name} is a prune, which has no ranges. Use the temporal command to see or cancel it.`);
  }
  const parent = description.parentExecution?.workflowId;
  throw usageError(`${name} is not a run of rangesnap${parent ? `. Give its parent's id, ${printable(parent)}` : ''}.`);
}

/** The last error of an activity that Temporal is retrying for the run's own workflow, if there is one. */
export const retriedFor = ({ raw }: WorkflowExecutionDescription): string | undefined =>
  raw.pendingActivities?.find((activity) => activity.lastFailure)?.lastFailure?.message ?? undefined;

/** The lines that say how to remove what a run has left and how to resume it. There are none if it ended before it could be resumed. */
export function adviceToResume(run: WorkflowExecutionDescription | undefined): string[] {
  const { resume, cleanUp } = run?.memo ?? {};
  return [
    ...(typeof cleanUp === 'string' ? [cleanUp] : []),
    ...(typeof resume === 'string' ? [resumeAdvice(resume)] : []),
  ];
}

export function noWorker(taskQueue: string): string {
  const flag = taskQueue === defaults.taskQueue ? '' : ` --task-queue ${shellWord(taskQueue)}`;
  const command = `rangesnap worker --allow DESTINATION${flag}`;
  return printable(`No worker is answering on the task queue ${taskQueue}. Start one with: ${command}`);
}

/** Why no worker has answered a query. Temporal still lists a worker for some minutes after it has stopped. */
export async function whyUnanswered(client: Client, taskQueue: string): Promise<string> {
  if (!(await hasPollers(client, taskQueue).catch(() => true))) return noWorker(taskQueue);
  const queue = printable(taskQueue);
  return `A worker was on the task queue ${queue} a moment ago, but is busy or has stopped. Check that one is running.`;
}

/** Explains why an open run has not yet carried out a cancellation or an update. */
export async function whyDelayed(client: Client, workflowId: string): Promise<string> {
  const run = await describeRun(client, workflowId);
  const watch = `To follow it, run: rangesnap status ${shellWord(workflowId)} --watch`;
  if (await queryProgress(client, workflowId)) {
    const retried = retriedFor(run);
    const doing = retried ? `is retrying a step that it must finish first: ${retried}` : 'is still finishing a step.';
    return `A worker has the run, and ${doing}\n${watch}`;
  }
  return `${await whyUnanswered(client, run.taskQueue)}\n${watch}`;
}

/** Connects to the user's Temporal server, and looks up an existing run. */
export async function findRun(workflowId: string): Promise<{ client: Client; run: WorkflowExecutionDescription }> {
  const client = await connectClient(await temporalConfig());
  return { client, run: await describeRun(client, workflowId) };
}

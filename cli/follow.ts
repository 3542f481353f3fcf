import { setTimeout as sleep } from 'node:timers/promises';
import type { Client } from '@temporalio/client';
import { permanentError, RangesnapError } from '../contract/errors.ts';
import { rootCause } from '../contract/failure-chain.ts';
import type { TableProgress } from '../contract/jobs.ts';
import { shellWord } from '../contract/names.ts';
import type { Phase } from '../contract/results.ts';
import { CancelledFailure, TerminatedFailure, WorkflowFailedError } from '../workers/client-sdk.ts';
import { describeRun, queryProgress, retriedFor, tableProgressOf, whyUnanswered } from './observe.ts';
import { sayNotes } from './output.ts';
import type { ProgressView } from './progress-view.ts';

export class RunCancelled extends RangesnapError {
  constructor() {
    super('permanent', 'The run was cancelled.');
  }
}

export const adviceToRetry = (deadline: string, workflowId: string): string =>
  `Fix the cause before ${deadline}, then run: rangesnap retry ${shellWord(workflowId)}`;

/** Polls a run and shows its progress, until the signal aborts. */
async function watch(client: Client, workflowId: string, view: ProgressView, signal: AbortSignal): Promise<never> {
  // The progress line can show how many tables the running activity has finished. Only `describeRun` returns that count,
  // and the loop below calls it on every fifth poll. The other polls show the last count, unless the phase has changed.
  let lastCount: { phase: Phase; tableProgress?: TableProgress } | undefined;
  for (let round = 1, isLive = false; ; round++) {
    // Each query costs Temporal and a worker some work, so poll often only while a progress bar is shown.
    await sleep(isLive ? 5000 : view.isTerminal || round === 1 ? 500 : 2000, undefined, { signal });
    const own = await queryProgress(client, workflowId);
    // Until a live mirror has its first snapshot, the progress that matters is that of its first copy.
    const firstCopyId = own?.mirror?.snapshot ? undefined : own?.mirror?.run;
    const firstCopy = firstCopyId ? await queryProgress(client, firstCopyId) : undefined;
    const progress = firstCopy ?? own;
    const shownId = firstCopyId && firstCopy ? firstCopyId : workflowId;
    const shouldDescribe = !progress || round % 5 === 0;
    const run = shouldDescribe ? await describeRun(client, shownId).catch(() => null) : undefined;
    signal.throwIfAborted();
    if (run === null) view.note('Temporal is not answering; still waiting.');
    else if (run && !progress) view.note(await whyUnanswered(client, run.taskQueue));
    else if (run && retriedFor(run)) view.note(`Retrying after an error: ${retriedFor(run)}`);
    if (!progress) continue;
    sayNotes(progress.notes, (line) => view.note(line));
    for (const { range, cause } of progress.failures) view.note(`Failed: ${range}: ${cause}`);
    if (progress.retryDeadline) view.note(adviceToRetry(progress.retryDeadline, workflowId));
    if (run) lastCount = { phase: progress.phase, tableProgress: tableProgressOf(client, run) };
    view.show(progress, lastCount?.phase === progress.phase ? lastCount.tableProgress : undefined);
    isLive = progress.mirror?.snapshot !== undefined;
  }
}

/** Waits for the workflow's result. If Temporal is down, it keeps trying for a quarter of an hour. */
async function resultOf<Result>(client: Client, workflowId: string, runId: string): Promise<Result> {
  for (let outages = 0; ; outages++) {
    try {
      return (await client.workflow.getHandle(workflowId, runId).result()) as Result;
    } catch (error) {
      if (!(error instanceof WorkflowFailedError)) {
        if (outages >= 180) {
          throw permanentError(
            'Temporal has stopped answering. The run continues when Temporal is back. ' +
              `To follow it then, run: rangesnap status ${shellWord(workflowId)} --watch`,
          );
        }
        await sleep(5000);
        continue;
      }
      if (error.cause instanceof CancelledFailure) throw new RunCancelled();
      if (error.cause instanceof TerminatedFailure) {
        // Resetting a workflow in Temporal terminates one execution and starts another, so follow the new execution.
        const current = await describeRun(client, workflowId);
        if (current.runId === runId || current.status.name === 'TERMINATED') {
          throw permanentError('The run was terminated.');
        }
        runId = current.runId;
        continue;
      }
      const { kind, message } = rootCause(error);
      throw new RangesnapError(kind, message);
    }
  }
}

/** Shows a run's progress until it ends, and returns its result or throws its failure. */
export async function follow<Result>(
  client: Client,
  workflowId: string,
  runId: string,
  view: ProgressView,
): Promise<Result> {
  const ended = new AbortController();
  watch(client, workflowId, view, ended.signal).catch(() => undefined);
  try {
    return await resultOf<Result>(client, workflowId, runId);
  } finally {
    ended.abort();
    view.clear();
  }
}

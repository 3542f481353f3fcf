import { setTimeout as sleep } from 'node:timers/promises';
import { Context } from '@temporalio/activity';
import { WorkflowNotFoundError } from '@temporalio/common';
import pMap from 'p-map';
import { transientError } from '../contract/errors.ts';
import { endingOf } from '../contract/failure-chain.ts';
import type { Ending, JobResult } from '../contract/jobs.ts';
import { waitingFor } from '../contract/waits.ts';
import { adapt } from './adapt.ts';

export interface ChildActivities {
  /** Waits until any of these child workflows has ended, and returns all that have. */
  awaitChildren: (workflowIds: string[]) => Promise<{ workflowId: string; ending: Ending }[]>;
}

// A worker's own client cannot abort a long poll, so this asks again and again: twice a second, or 25 children a second.
const leastPauseMs = 500;
const pauseMsPerChild = 40;
const answerMs = 10_000;

/** Undefined while it runs. */
async function askAfter(workflowId: string): Promise<Ending | undefined> {
  const { client } = Context.current();
  const handle = client.workflow.getHandle<() => Promise<JobResult>>(workflowId);
  try {
    return await client.withDeadline(Date.now() + answerMs, async (): Promise<Ending | undefined> => {
      const { name } = (await handle.describe()).status;
      if (name === 'RUNNING') return undefined;
      if (name === 'TERMINATED') return { kind: 'lost' };
      return { kind: 'completed', result: await handle.result() };
    });
  } catch (error) {
    if (error instanceof WorkflowNotFoundError) return { kind: 'lost' };
    if ((error as Error).name === 'WorkflowFailedError') return endingOf(error);
    throw transientError('Temporal did not say how a child workflow is doing.');
  }
}

export const childActivities: ChildActivities = {
  awaitChildren: (workflowIds) =>
    adapt({}, async (signal) => {
      for (;;) {
        const asked = await pMap(
          workflowIds,
          async (workflowId) => ({ workflowId, ending: await askAfter(workflowId) }),
          { concurrency: 4, signal },
        );
        const ended = asked.flatMap(({ workflowId, ending }) => (ending ? { workflowId, ending } : []));
        if (ended.length > 0) return ended;
        const pause = sleep(Math.max(leastPauseMs, pauseMsPerChild * workflowIds.length), undefined, { signal });
        await waitingFor(signal, { isPatient: true }, pause);
      }
    }),
};

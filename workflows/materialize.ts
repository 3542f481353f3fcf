import { CancellationScope, executeChild, isCancellation, proxyActivities, workflowInfo } from '@temporalio/workflow';
import type { ViewActivities } from '../activities/views.ts';
import { rootCause } from '../contract/failure-chain.ts';
import type { MaterializeInput } from '../contract/input.ts';
import type { Inspection, RunRef } from '../contract/jobs.ts';
import { viewsFailed, type MaterializeResult } from '../contract/results.ts';
import type { CallerMemo } from '../contract/starter.ts';
import { activitiesFor } from './job-workflows.ts';
import { runParent, type Carried } from './parent.ts';
import { brief, patient } from './policies.ts';

const activities = (summary: string, policy = patient): ViewActivities =>
  proxyActivities<ViewActivities>({ ...policy, summary });

const removeWork = ({ ref }: Inspection): Promise<void> =>
  CancellationScope.nonCancellable(() => activities("Remove the run's work", brief).removeViewWork(ref));

/** Brings a mirror's views up to date, by the partitions that are stale. */
export function materialize(input: MaterializeInput, carried?: Carried<Inspection>): Promise<MaterializeResult> {
  const caller: CallerMemo = workflowInfo().memo ?? {};
  return runParent(input, carried, {
    inspect: (newId, starter) =>
      activities('Check the input and open the mirror', brief).inspectViews(input, newId, starter, caller.mirrored),
    rounds: ({ ref }) => [
      {
        phase: 'views',
        childType: 'refreshPartitions',
        async plan(supervisor) {
          await supervisor.enter('views');
          return activitiesFor({ label: 'Find the stale partitions' }).planViews(ref);
        },
        readJobs: (indexes) => activities('Read the next batches of the plan').readViewJobs(ref, indexes),
      },
    ],
    async finish(inspection) {
      const result = await activities('Sum the views up').reportViews(inspection.ref);
      await removeWork(inspection);
      return result;
    },
    // What was committed stays, and any later run goes on from there.
    abandon: removeWork,
  });
}

/** For a mirror that has committed a snapshot. Returns a note if a view has failed, which is no failure of the mirror. */
export async function refreshViews({ destination, id, starter }: RunRef): Promise<string[]> {
  const memo: CallerMemo = { startedBy: starter, mirrored: id };
  try {
    await executeChild(materialize, {
      workflowId: `${workflowInfo().workflowId}/views-${id.slice(-6)}`,
      args: [{ destination }],
      memo,
    });
    return [];
  } catch (error) {
    if (isCancellation(error)) throw error;
    return [`${viewsFailed} ${rootCause(error).message}`];
  }
}

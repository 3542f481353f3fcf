import { ApplicationFailure, CancellationScope, proxyActivities } from '@temporalio/workflow';
import type { RestoreActivities } from '../activities/restore.ts';
import { failureTypes } from '../contract/errors.ts';
import type { RestoreInput } from '../contract/input.ts';
import type { RestoreInspection, RestoreRef } from '../contract/jobs.ts';
import type { RestoreResult } from '../contract/results.ts';
import { runParent, type Carried } from './parent.ts';
import { brief, patient } from './policies.ts';

const activities = (summary: string, policy = patient): RestoreActivities =>
  proxyActivities<RestoreActivities>({ ...policy, summary });

const dropStaging = (ref: RestoreRef, policy = patient): Promise<void> =>
  CancellationScope.nonCancellable(() => activities('Drop the staging databases', policy).dropStaging(ref));

const onlyCounted = 'A worker of an older release finished the restore, and compared only the counts of rows.';

/** Loads a snapshot's tables into a target, out of sight, and swaps them in when they are whole. */
export function restore(input: RestoreInput, carried?: Carried<RestoreInspection>): Promise<RestoreResult> {
  return runParent(input, carried, {
    inspect: (...args) =>
      activities('Check the input, the snapshot and the target', brief).inspectRestore(input, ...args),
    rounds: ({ ref }) => [
      {
        phase: 'load',
        childType: 'loadPart',
        async plan(supervisor) {
          await supervisor.enter('prepare');
          return activities('Create the staged tables').prepareRestore(ref);
        },
        readJobs: (indexes) => activities('Read the next parts of the plan').readRestoreJobs(ref, indexes),
      },
    ],
    async finish({ ref, result, isFiltered }, supervisor) {
      if (result.dryRun) return result;
      await supervisor.enter('verify');
      const verified = await activities('Compare the tables with the snapshot').verifyRestore(ref);
      const counts = isFiltered && (await activities('Keep the rows that match').keepMatching(ref));
      if (result.rehearsed) {
        await dropStaging(ref);
        return { ...result, ...counts, notes: [...(verified ?? []), ...result.notes] };
      }
      await supervisor.enter('swap');
      const swapped = await activities('Swap the tables in').swapIn(ref);
      // The tables are swapped in, so it is too late to call this a cancelled run.
      const created = result.objects
        ? await CancellationScope.nonCancellable(() =>
            activities('Create the views, triggers, routines and events').createObjects(ref),
          )
        : undefined;
      await dropStaging(ref);
      if (created?.failures.length) {
        const message = ['The tables and all other objects are restored.', ...created.failures, ...created.notes].join(
          '\n',
        );
        throw ApplicationFailure.nonRetryable(message, failureTypes.verification);
      }
      const notes = verified ?? swapped ?? (input.compare === 'count' ? [] : [onlyCounted]);
      return {
        ...result,
        ...counts,
        objects: created?.objects ?? result.objects,
        notes: [...notes, ...(created?.notes ?? []), ...result.notes],
      };
    },
    // On a Schedule, failed rehearsals would otherwise fill the target.
    abandon: ({ ref, result }) => (result.rehearsed && !result.dryRun ? dropStaging(ref, brief) : undefined),
    // A restore whose tables the target refuses is dropped.
    mayResume: (phase, kind) => phase !== 'prepare' || kind === 'transient',
  });
}

import { proxyActivities } from '@temporalio/workflow';
import type { ControlActivities } from '../activities/control.ts';
import type { SnapshotInput } from '../contract/input.ts';
import type { Inspection } from '../contract/jobs.ts';
import type { SnapshotResult } from '../contract/results.ts';
import { runParent, type Carried } from './parent.ts';
import { brief, patient } from './policies.ts';

const activities = (summary: string, policy = patient): ControlActivities =>
  proxyActivities<ControlActivities>({ ...policy, summary });

/** Copies MySQL tables to a destination as Parquet. */
export function snapshot(input: SnapshotInput, carried?: Carried<Inspection>): Promise<SnapshotResult> {
  return runParent(input, carried, {
    phases: { plan: 'probe', jobs: 'copy' },
    childType: 'copyRange',
    inspect: (newId) => activities('Check the input and read the schemas', brief).inspect(input, newId),
    plan: (ref) => activities('Find the boundaries').probe(ref),
    readJobs: (ref, indexes) => activities('Read the next ranges of the plan').readJobs(ref, indexes),
    async finish({ ref, finished }, supervisor) {
      const { rows, sourceRowsRead } = supervisor.state;
      if (!finished) {
        await supervisor.enter('verify');
        await activities('Verify the boundaries, the parts and the row totals').verify(ref, rows);
      }
      await supervisor.enter('publish');
      return { ...(await activities('Publish the parts and the manifest').publish(ref)), sourceRowsRead };
    },
  });
}

import { randomBytes } from 'node:crypto';
import { makeId } from '../../contract/names.ts';
import { JobCopy } from '../../engine/copy/copy-job.ts';
import { inspect } from '../../engine/inspect.ts';
import { probe, readJobs } from '../../engine/probe.ts';
import { publish } from '../../engine/publish.ts';
import { inRun } from '../../engine/run.ts';
import { verifyRun } from '../../engine/verify-run.ts';
import { tempDir, testDestinations } from './stack.ts';

// The steps of a snapshot called one by one, without Temporal: quick, and a test can act between any two.

export const scope = { allowed: testDestinations, signal: new AbortController().signal };
const ignore = () => {};

/** Inspects and probes. */
export async function beginRun(input, memory = 2 ** 28) {
  const id = makeId(new Date(), randomBytes(3).toString('hex'));
  const { ref } = await inspect({ to: tempDir(), ...input }, id, 'rangesnap', scope);
  const step = (work) => inRun(ref, scope, work);
  const plan = await step((run) => probe(run, ignore));
  const jobs = await step((run) => readJobs(run, [...Array(plan.jobs).keys()]));
  const run = {
    ref,
    jobs,
    work: `${ref.destination}/_work/${ref.id}`,
    rows: new Array(plan.tables).fill(0),
    sourceRowsRead: 0,
    copyJob: (job) => step((opened) => new JobCopy(opened, job, memory).copy()),
    async copy() {
      for (const job of jobs) {
        const result = await run.copyJob(job);
        result.rows.forEach((rows, offset) => (run.rows[job.firstTable + offset] += rows));
        run.sourceRowsRead += result.sourceRowsRead;
      }
      return run;
    },
    verify: () => step((opened) => verifyRun(opened, run.rows, ignore)),
    publish: () => publish(ref, scope, ignore),
  };
  return run;
}

export async function takeSnapshot(input, memory) {
  const run = await (await beginRun(input, memory)).copy();
  await run.verify();
  return { ...(await run.publish()), sourceRowsRead: run.sourceRowsRead };
}

import { permanentError, usageError } from '../contract/errors.ts';
import { printable } from '../contract/names.ts';
import { countOf } from '../contract/units.ts';
import { adviceToResume, findRun, noWorker } from './observe.ts';
import { print, printJson } from './output.ts';

export async function run(workflowId: string, { json }: { json?: boolean }): Promise<void> {
  const { client, run } = await findRun(workflowId);
  if (run.closeTime) {
    const advice = run.status.name === 'COMPLETED' ? [] : adviceToResume(run);
    throw usageError([`${printable(workflowId)} has ended: ${run.status.name.toLowerCase()}.`, ...advice].join('\n'));
  }
  const requeued = await client
    .withDeadline(Date.now() + 15_000, () =>
      client.workflow.getHandle(workflowId).executeUpdate<number, []>('retryFailed'),
    )
    .catch(() => Promise.reject(permanentError(noWorker(run.taskQueue))));
  if (json) printJson({ workflowId, requeued });
  else print(`Requeued ${countOf(requeued, 'range')}.`);
}

import { permanentError } from '../contract/errors.ts';
import { printable } from '../contract/names.ts';
import { WorkflowFailedError } from '../workers/client-sdk.ts';
import { adviceToResume, describeRun, findRun, noWorker } from './observe.ts';
import { print, printJson } from './output.ts';

const waitMs = 45_000;

export async function run(workflowId: string, { json }: { json?: boolean }): Promise<void> {
  const { client, run: found } = await findRun(workflowId);
  if (!found.closeTime) {
    const handle = client.workflow.getHandle(workflowId);
    await client.withDeadline(Date.now() + waitMs, async () => {
      await handle.cancel();
      await handle.result().catch((error: unknown) => {
        if (error instanceof WorkflowFailedError) return;
        throw permanentError(`The cancellation is recorded, but not yet carried out. ${noWorker(found.taskQueue)}`);
      });
    });
  }
  const run = await describeRun(client, workflowId);
  const status = run.status.name.toLowerCase();
  if (json) printJson({ workflowId, status });
  else
    print([`${printable(workflowId)}: ${status}`, ...(status === 'completed' ? [] : adviceToResume(run))].join('\n'));
}

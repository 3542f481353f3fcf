import { countOf } from '../contract/units.ts';
import { print, printJson } from './output.ts';
import { updateRun } from './update.ts';

export async function run(workflowId: string, { json }: { json?: boolean }): Promise<void> {
  const requeued = await updateRun<number>(workflowId, 'retryFailed', 15_000);
  if (json) printJson({ workflowId, requeued });
  else print(`Requeued ${countOf(requeued, 'range')}.`);
}

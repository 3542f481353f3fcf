import { printable, shellWord } from '../contract/names.ts';
import { print, printJson } from './output.ts';
import { updateRun } from './update.ts';

export async function run(workflowId: string, { json }: { json?: boolean }): Promise<void> {
  // Long enough for the ranges of a worker that has just died to time out.
  await updateRun(workflowId, 'pause', 45_000);
  if (json) printJson({ workflowId, paused: true });
  else
    print(
      printable(
        `${workflowId} is paused, and no range is being read. To go on: rangesnap unpause ${shellWord(workflowId)}`,
      ),
    );
}

import type { Client, WorkflowExecutionDescription } from '@temporalio/client';
import { printable, shellWord } from '../contract/names.ts';
import { fractionDone, progressLine } from '../contract/progress-text.ts';
import type { Progress } from '../contract/results.ts';
import { countOf, formatAge, formatBar } from '../contract/units.ts';
import { follow } from './follow.ts';
import { adviceToResume, describeRun, findRun, noWorker, queryProgress, retriedFor } from './observe.ts';
import { alignColumns, print, printJson } from './output.ts';
import { ProgressView } from './progress-view.ts';

function describeProgress(progress: Progress, workflowId: string): string[] {
  const tables = progress.tables.map((table) => [
    `  ${table.name}`,
    formatBar(fractionDone(table), 20),
    countOf(table.rows, 'row'),
    `${table.ranges.done}/${table.ranges.total} ranges`,
  ]);
  const retry = `Fix the cause before ${progress.retryDeadline}, then run: rangesnap retry ${shellWord(workflowId)}`;
  return [
    `${progress.id}: ${progressLine(progress)}`,
    ...alignColumns(tables, [2, 3]),
    ...progress.failures.map(({ range, cause }) => `Failed: ${range}: ${cause}`),
    ...(progress.retryDeadline ? [retry] : []),
  ];
}

async function show(client: Client, run: WorkflowExecutionDescription, json?: boolean): Promise<void> {
  const { workflowId, startTime, closeTime } = run;
  const status = run.status.name.toLowerCase();
  const live = await queryProgress(client, workflowId);
  // The memo holds what the workflow last recorded.
  const progress = live ?? (run.memo?.progress as Progress | undefined);
  if (json) return printJson({ ...progress, workflowId, status, live: live !== undefined });

  const age = formatAge((closeTime?.getTime() ?? Date.now()) - startTime.getTime());
  const retried = retriedFor(run);
  const lines = [
    `${printable(workflowId)}: ${status} ${closeTime ? 'after' : 'for'} ${age}`,
    ...(live || closeTime ? [] : [noWorker(run.taskQueue), progress ? 'It last recorded this:' : 'It has not begun.']),
    ...(progress ? describeProgress(progress, workflowId) : []),
    ...(retried ? [`Retrying after an error: ${retried}`] : []),
    ...(closeTime && status !== 'completed' ? adviceToResume(run) : []),
  ];
  print(lines.join('\n'));
}

export async function run(workflowId: string, { watch, json }: { watch?: boolean; json?: boolean }): Promise<void> {
  const found = await findRun(workflowId);
  const { client } = found;
  if (!watch) return show(client, found.run, json);
  await follow(client, workflowId, found.run.runId, new ProgressView());
  await show(client, await describeRun(client, workflowId), json);
}

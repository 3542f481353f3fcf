import { proxyActivities, workflowInfo } from '@temporalio/workflow';
import type { DataActivities } from '../activities/data.ts';
import type { JobResult, JobTask } from '../contract/jobs.ts';
import { dataQueue } from '../contract/settings.ts';
import { summaryOf } from './markdown.ts';
import { patient } from './policies.ts';

/** The child workflow for one range, or for several small tables. */
export async function copyRange(task: JobTask): Promise<JobResult> {
  const { taskQueue, parent } = workflowInfo();
  const options = { ...patient, taskQueue: dataQueue(taskQueue), summary: summaryOf(task.job.label) };
  return proxyActivities<DataActivities>(options).copy(task, parent);
}

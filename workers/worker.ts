import { fileURLToPath } from 'node:url';
import { NativeConnection, Worker, type WorkerOptions } from '@temporalio/worker';
import { childActivities } from '../activities/children.ts';
import { controlActivities } from '../activities/control.ts';
import { dataActivities, viewQueryActivities } from '../activities/data.ts';
import { liveActivities } from '../activities/live.ts';
import { restoreActivities } from '../activities/restore.ts';
import { viewActivities } from '../activities/views.ts';
import { dataQueue } from '../contract/settings.ts';
import type { WorkerSettings } from './settings.ts';
import { unreachable, type TemporalConfig } from './temporal-config.ts';
import { startThreadPool } from './thread-pool.ts';

export const workflowBundle = { codePath: fileURLToPath(new URL('../workflow-bundle.js', import.meta.url)) };

/**
 * By default the SDK interrupts workflow code that has run for 5 seconds by the wall clock. On a paused or starved machine,
 * even trivial code can exceed that limit. If the interruption comes during a promise callback, Node ends the whole
 * process with "async hook stack has become corrupted". The price of a longer limit is that an endless loop in workflow
 * code would hold up this worker's other workflows for that long. The SDK's types leave this option out, so a test checks
 * that the SDK still honours it.
 */
const workflowCodeTimeoutOption = { isolateExecutionTimeout: '10 minutes' };

export interface RangesnapWorker {
  /** Serves the workflows' task queue and the data queue, until the worker is shut down or fails. */
  run(): Promise<void>;
  /** Hands running work back to Temporal; `run` resolves once that is done. */
  shutdown(): void;
  isRunning(): boolean;
}

export async function connectWorker(settings: WorkerSettings, temporal: TemporalConfig): Promise<RangesnapWorker> {
  const pool = startThreadPool(settings);
  const connection = await NativeConnection.connect(temporal.connection).catch(async () => {
    await pool.close();
    throw unreachable(temporal);
  });
  const common = {
    connection,
    namespace: temporal.namespace,
    // Cancellation reaches an activity only in the reply to a heartbeat.
    maxHeartbeatThrottleInterval: '1 second',
    shutdownForceTime: '20 seconds',
  } satisfies Partial<WorkerOptions>;

  const workers = await Promise.all([
    Worker.create({
      ...common,
      taskQueue: settings.taskQueue,
      workflowBundle,
      ...workflowCodeTimeoutOption,
      activities: {
        ...controlActivities(settings.allowed),
        ...restoreActivities(settings.allowed),
        ...viewActivities(settings.allowed),
        ...viewQueryActivities(pool.runView),
        ...liveActivities(settings.allowed, pool.runLive),
        ...childActivities,
      },
      // Any error in workflow code fails the workflow. By default Temporal would retry the task for ever, and the open
      // run would make its Schedule skip every later run.
      workflowFailureErrorTypes: { '*': ['Error'] },
      maxCachedWorkflows: 300,
      // If a worker dies, the workflows that it had cached wait this long before another worker takes their next task.
      stickyQueueScheduleToStartTimeout: '3 seconds',
    }),
    Worker.create({
      ...common,
      taskQueue: dataQueue(settings.taskQueue),
      activities: dataActivities(pool.run),
      // The worker accepts only as many jobs as it has threads, so that it holds none that another worker could run.
      maxConcurrentActivityTaskExecutions: settings.threads,
    }),
  ]);

  const shutdown = (): void => {
    for (const worker of workers) if (worker.getState() === 'RUNNING') worker.shutdown();
  };
  const run = async (): Promise<void> => {
    const endings = await Promise.allSettled(workers.map((worker) => worker.run().finally(shutdown)));
    await pool.close();
    for (const ending of endings) if (ending.status === 'rejected') throw ending.reason;
    await connection.close();
  };
  return { run, shutdown, isRunning: () => workers.every((worker) => worker.getState() === 'RUNNING') };
}

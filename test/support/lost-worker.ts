import { startWorker } from './cli.ts';
import { client, kept } from './runs.ts';
import { stack } from './stack.ts';
import { startTcpProxy } from './tcp-proxy.ts';

/** A worker whose `freeze` also cuts it off from Temporal, so that its polls swallow no task. */
export async function startFreezable({ env, ...options } = {}) {
  const temporal = kept(await startTcpProxy(Number(stack.env.TEMPORAL_ADDRESS.split(':')[1])));
  const address = `127.0.0.1:${temporal.port}`;
  const worker = kept(await startWorker({ ...options, env: { ...env, TEMPORAL_ADDRESS: address } }));
  return {
    ...worker,
    freeze: () => (worker.child.kill('SIGSTOP'), temporal.cut()),
    reconnect: () => void (temporal.isCut = false),
  };
}

/**
 * Does at once what Temporal's timeouts would do after a worker is killed or frozen: fails the attempts that it had in a
 * run and its children, and offers their workflow tasks to other workers.
 */
export async function giveUpOn(worker, workflowId) {
  const { workflowService, options } = client;
  const { namespace } = options;
  const { raw } = await client.workflow.getHandle(workflowId).describe();
  await workflowService.resetStickyTaskQueue({ namespace, execution: { workflowId } }).catch(unlessOver);
  for (const { activityId, lastWorkerIdentity } of raw.pendingActivities) {
    if (!lastWorkerIdentity.startsWith(`${worker.child.pid}@`)) continue;
    const failure = { message: 'The worker is lost.', applicationFailureInfo: { nextRetryDelay: { nanos: 1e6 } } };
    await workflowService
      .respondActivityTaskFailedById({ namespace, workflowId, activityId, failure })
      .catch(unlessOver);
  }
  for (const child of raw.pendingChildren) if (child.runId) await giveUpOn(worker, child.workflowId);
}

const notFound = 5;

/** A real timeout may have come first. */
function unlessOver(error) {
  if (error.code !== notFound) throw error;
}

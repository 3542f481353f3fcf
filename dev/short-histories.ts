import { Connection } from '@temporalio/client';
import { freePorts, startServer, type ServerProcess } from '../workers/server-process.ts';
import { programPath } from './tools.ts';

/** A Temporal dev server that suggests continuing as new after this many events, which a few ranges reach. */
export async function startShortHistories(events: number): Promise<ServerProcess & { address: string }> {
  const [port] = await freePorts(1);
  const address = `127.0.0.1:${port}`;
  const args = [
    ...['server', 'start-dev', '--ip', '127.0.0.1', '--port', String(port), '--log-level', 'error', '--headless'],
    ...['--dynamic-config-value', 'frontend.enableServerVersionCheck=false'],
    ...['--dynamic-config-value', `limit.historyCount.suggestContinueAsNew=${events}`],
  ];
  const ready = async (): Promise<void> => {
    const connection = Connection.lazy({ address, interceptors: [] });
    await connection
      .withDeadline(Date.now() + 5000, () => connection.workflowService.describeNamespace({ namespace: 'default' }))
      .finally(() => connection.close());
  };
  const env = { TEMPORAL_VERSION_CHECK_DISABLED: 'true' };
  return { ...(await startServer(programPath('temporal'), args, { env, ready })), address };
}

import { startDevServer, temporalProgram } from './dev-server.ts';
import { freePorts } from './server-process.ts';
import { workerSettings, type WorkerOptions } from './settings.ts';
import type { TemporalConfig } from './temporal-config.ts';

export interface Embedded {
  temporal: TemporalConfig;
  /** Rejects if the worker fails. */
  running: Promise<void>;
  stop(): Promise<void>;
}

/** A private Temporal dev server, and a worker on it in this process: the same workflows with nothing to set up. */
export async function startEmbedded(options: WorkerOptions, say: (message: string) => void): Promise<Embedded> {
  const settings = workerSettings(options);
  const [port] = (await freePorts(1)) as [number];
  // The server takes about as long to start as the worker's code to load.
  const [server, { installRuntime }, { connectWorker }] = await Promise.all([
    startDevServer(await temporalProgram(say), { port }),
    import('./runtime.ts'),
    import('./worker.ts'),
  ]);
  const temporal = { namespace: 'default', connection: { address: `127.0.0.1:${port}` } };
  installRuntime({ quiet: true });
  const worker = await connectWorker(settings, temporal);
  // The worker goes with the process: a graceful shutdown would wait for polls that have nothing left to fetch.
  return { temporal, running: worker.run(), stop: () => server.stop() };
}

import { startDevServer, temporalProgram } from './dev-server.ts';
import { installRuntime } from './runtime.ts';
import { freePorts } from './server-process.ts';
import { workerSettings, type WorkerOptions } from './settings.ts';
import type { TemporalConfig } from './temporal-config.ts';
import { connectWorker } from './worker.ts';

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
  const server = await startDevServer(await temporalProgram(say), { port });
  const temporal = { namespace: 'default', connection: { address: `127.0.0.1:${port}` } };
  installRuntime({ quiet: true });
  const worker = await connectWorker(settings, temporal);
  // The worker goes with the process: a graceful shutdown would wait for polls that have nothing left to fetch.
  return { temporal, running: worker.run(), stop: () => server.stop() };
}

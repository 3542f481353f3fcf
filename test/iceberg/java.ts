import { dirname, join } from 'node:path';
import { trinoJava } from '../../dist/dev/tools.js';
import { freePorts, startServer } from '../../dist/workers/server-process.js';
import { kept } from '../support/runs.ts';

/** Starts IcebergService.java on the Iceberg library that Trino carries, and returns its port. */
export async function startIcebergService() {
  const java = trinoJava();
  const home = join(dirname(java), '../opt/trino-server');
  const [port] = await freePorts(1);
  const args = [
    '-Xmx512M',
    '-XX:+UseSerialGC',
    '-XX:TieredStopAtLevel=1',
    '-cp',
    `${home}/plugin/iceberg/*:${home}/lib/*`,
  ];
  const ready = () => fetch(`http://127.0.0.1:${port}/v1/config`, { signal: AbortSignal.timeout(30_000) });
  kept(
    await startServer(java, [...args, 'test/iceberg/IcebergService.java', String(port)], {
      ready,
      startLimitMs: 600_000,
    }),
  );
  return port;
}

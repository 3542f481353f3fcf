// One worker process against four, each with one thread, through a proxy that caps each connection's speed: what more
// machines give when a connection is the limit. Usage: npm run bench:scale-out -- [--rows N] [--cap SIZE]
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { parseArgs, promisify } from 'node:util';
import { DuckDBInstance } from '@duckdb/node-api';
import type { SnapshotResult } from '../contract/results.ts';
import { countOf, formatSize, parseSize } from '../contract/units.ts';
import { runSql } from '../dev/mysql-server.ts';
import { startStack } from '../dev/stack.ts';
import { startProxy } from './proxy.ts';

const target = 3.4;
const ranges = 16;
const main = fileURLToPath(new URL('../cli/main.js', import.meta.url));

const { values } = parseArgs({
  options: { rows: { type: 'string', default: '1000000' }, cap: { type: 'string', default: '1MB' } },
});
const [rows, bytesPerSecond] = [Number(values.rows), parseSize(values.cap)];
if (!Number.isInteger(rows) || rows < 1000 || rows > 1e7 || !bytesPerSecond) {
  throw new Error('--rows must be from 1000 to 10000000, and --cap a size such as 1MB.');
}

const load = `SET sql_log_bin = 0, cte_max_recursion_depth = ${rows}; CREATE DATABASE bench;
  CREATE TABLE bench.t (id CHAR(26) PRIMARY KEY, n INT NOT NULL, note VARCHAR(100) NOT NULL);
  INSERT INTO bench.t WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i + 1 < ${rows})
    SELECT CONCAT('01', LPAD(CONV(700000000000 + i * 7919, 10, 32), 8, '0'), UPPER(LEFT(SHA2(i, 256), 16))),
      i, SHA2(i, 256) FROM s;
  ANALYZE TABLE bench.t`;

/** Every row once, each with the values that its number gives. */
async function checkOutput(url: string): Promise<void> {
  const duck = await DuckDBInstance.create(':memory:', { autoinstall_known_extensions: 'false' });
  const reader = await (
    await duck.connect()
  ).runAndReadAll(
    `SELECT count(*) = ${rows} AND count(DISTINCT n) = ${rows}
       AND bool_and(note = sha256(n::VARCHAR) AND id[11:] = upper(note[:16]))
     FROM read_parquet('${url}/data/bench/t/*.parquet')`,
  );
  duck.closeSync();
  if (reader.getRows()[0]![0] !== true) throw new Error(`${url} does not hold the table's rows.`);
}

/** Seconds for the whole `snapshot` command, with the workers already up. */
async function timeSnapshot(workerCount: number, to: string, env: NodeJS.ProcessEnv): Promise<number> {
  const queue = ['--task-queue', `bench-${workerCount}`];
  const workers = Array.from({ length: workerCount }, () =>
    spawn(process.execPath, [main, 'worker', '--threads', '1', '--allow', to, '--json', ...queue], {
      env,
      stdio: ['ignore', 'pipe', 'ignore'],
    }),
  );
  try {
    const signal = AbortSignal.timeout(60_000);
    await Promise.all(workers.map((worker) => once(createInterface(worker.stdout), 'line', { signal })));
    const flags = ['--ranges', String(ranges), '--min-range-rows', '1', '--retry-window', '0', '--json', ...queue];
    const began = performance.now();
    const { stdout } = await promisify(execFile)(process.execPath, [main, 'snapshot', 'bench', '--to', to, ...flags], {
      env,
      timeout: 3_600_000,
    });
    const seconds = (performance.now() - began) / 1000;
    await checkOutput((JSON.parse(stdout) as SnapshotResult).url);
    console.log(`${countOf(workerCount, 'worker')}: ${seconds.toFixed(1)} s, every row checked`);
    return seconds;
  } finally {
    for (const worker of workers) worker.kill('SIGKILL');
  }
}

const stack = await startStack({ ports: 'free' });
const source = new URL(stack.env.RANGESNAP_SOURCE);
const proxy = await startProxy(Number(source.port), { bytesPerSecond });
try {
  await runSql(source.href, load);
  source.port = String(proxy.port);
  // Nothing else of the environment, which could name a real Temporal.
  const env = { ...stack.env, RANGESNAP_SOURCE: source.href, TEMPORAL_CONFIG_FILE: join(stack.folder, 'none') };
  const to = join(stack.folder, 'snapshots');
  console.log(
    `${countOf(rows, 'row')} in ${ranges} ranges, ${formatSize(bytesPerSecond)}/s for each connection, ` +
      countOf(availableParallelism(), 'core'),
  );
  const ratio = (await timeSnapshot(1, to, env)) / (await timeSnapshot(4, to, env));
  console.log(`Four workers are ${ratio.toFixed(2)} times as fast as one; the target is ${target}.`);
  if (ratio < target) process.exitCode = 1;
} finally {
  proxy.close();
  await stack.stop();
}

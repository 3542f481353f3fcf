import { mkdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { formatSize } from '../contract/units.ts';
import { runProgram } from '../dev/commands.ts';
import { contendersFor, type ContenderName } from './contenders.ts';
import { load, narrow, orders, tenfold, tiny, wide, type DataSet } from './data-sets.ts';
import { benchmark, median, printTable, type Bench } from './harness.ts';
import { startProxy } from './proxy.ts';
import { sourceTotals } from './totals.ts';
import { measure, withPeak, type Usage } from './usage.ts';

// Times rangesnap and other export tools in turns, on the data sets that the arguments name, or on all of them.

const { values, positionals } = parseArgs({ allowPositionals: true, options: { rounds: { type: 'string' } } });
const sets = [orders, narrow, wide, tiny, tenfold].filter(
  ({ name }) => positionals.length === 0 || positionals.includes(name),
);
const rounds = Number(values.rounds ?? 3);

type Figures = Usage & { outputBytes: number };
const fields = ['seconds', 'clientCpu', 'serverCpu', 'peakBytes', 'outputBytes'] as const;
const dump = 'mysqldump | zstd -1';

/** How many times a contender runs on a data set. Slow contenders that no target depends on run less often. */
function turnsOf(set: DataSet, name: ContenderName): number {
  if (name === 'rangesnap, embedded' || name === 'rangesnap over TLS') return set === orders ? rounds : 0;
  if (name === 'mydumper --compress' || name === 'rangesnap to S3') return set === tenfold ? 0 : 1;
  if (name === dump && (set === tiny || set === wide)) return 1;
  return set === tenfold && name.includes('dump') ? 1 : rounds;
}

async function race(bench: Bench, set: DataSet): Promise<Record<ContenderName, Figures>> {
  await load(bench, set);
  const [{ file }] = await bench.sql<[{ file: string }]>('SELECT @@pid_file AS file');
  const serverPid = Number(await readFile(file, 'utf8'));
  // The proxy adds the latency of a real bucket, which is not on loopback.
  const s3 = await startProxy(Number(new URL(String(process.env.AWS_ENDPOINT_URL_S3)).port), { delayMs: 20 });
  const worker = await bench.startWorker([], {
    AWS_ENDPOINT_URL_S3: `http://127.0.0.1:${s3.port}`,
    RANGESNAP_SOURCE_TLS: String(process.env.RANGESNAP_SOURCE).replace('DISABLED', 'REQUIRED'),
  });
  const contenders = await contendersFor(bench, worker, set, await sourceTotals(bench, set));
  const names = (Object.keys(contenders) as ContenderName[]).filter((name) => turnsOf(set, name) > 0);
  const runs = names.map((name) => ({ name, figures: new Array<Figures>() }));
  const into = join(bench.folder, 'output');

  for (let round = 0; round < rounds; round++) {
    for (const { name, figures } of runs.filter(({ name }) => round < turnsOf(set, name))) {
      const contender = contenders[name];
      await mkdir(into);
      // Flush the disk, so that no contender pays for the previous one's writes.
      await runProgram('sync', []);
      const [peak, [usage, check]] = await withPeak(worker.pid, () => measure(serverPid, () => contender.run(into)));
      figures.push({ ...usage, ...(contender.worker && { peakBytes: peak }), outputBytes: await check() });
      await rm(into, { recursive: true });
    }
  }
  worker.stop();
  s3.close();

  const mediansOf = (figures: Figures[]): object =>
    Object.fromEntries(fields.map((field) => [field, median(figures.map((one) => one[field]))]));
  const medians = Object.fromEntries(runs.map(({ name, figures }) => [name, mediansOf(figures)])) as Record<
    ContenderName,
    Figures
  >;
  printTable([
    [set.name, 'wall s', 'range', 'times ours', 'client CPU s', 'server CPU s', 'peak memory', 'output'],
    ...runs.map(({ name, figures }) => {
      const { seconds, clientCpu, serverCpu, peakBytes, outputBytes } = medians[name];
      const all = figures.map((one) => one.seconds);
      return [
        name,
        seconds.toFixed(1),
        `${Math.min(...all).toFixed(1)}-${Math.max(...all).toFixed(1)}`,
        (seconds / medians.rangesnap.seconds).toFixed(2),
        clientCpu.toFixed(1),
        serverCpu.toFixed(1),
        ...[peakBytes, outputBytes].map((bytes) => (bytes > 0 ? formatSize(bytes) : '')),
      ];
    }),
  ]);
  return medians;
}

await benchmark(
  async (bench) => {
    const { target } = bench;
    console.log((await runProgram('mydumper', ['--version'])).trim());
    let smallPeak: number | undefined;
    for (const set of sets) {
      const all = await race(bench, set);
      const ours = all.rangesnap;
      const atLeast = (times: number, name: ContenderName): void => {
        const ratio = all[name].seconds / ours.seconds;
        target(`${set.name}: at least ${times} times as fast as ${name}`, ratio.toFixed(2), ratio >= times);
      };
      if (set === tiny) atLeast(0.8, 'mydumper');
      if (set === narrow) atLeast(1.05, dump);
      if (set === wide) atLeast(0.8, 'mydumper');
      if (set === orders) {
        atLeast(1.9, dump);
        atLeast(1.2, 'mydumper');
        const longer = all['rangesnap, embedded'].seconds - ours.seconds;
        target('orders: at most 1.35 s longer with its own Temporal', longer.toFixed(2), longer <= 1.35);
        const overTls = all['rangesnap over TLS'].seconds / ours.seconds;
        target('orders: at most 1.15 times as long over TLS', overTls.toFixed(2), overTls <= 1.15);
        const size = ours.outputBytes / all[dump].outputBytes;
        target(`orders: output no larger than that of ${dump}`, size.toFixed(2), size <= 1);
        smallPeak = ours.peakBytes;
      }
      if (set === orders || set === tenfold) {
        target(`${set.name}: peak memory under 768 MB`, formatSize(ours.peakBytes), ours.peakBytes < 768 * 2 ** 20);
      }
      if (set !== tenfold) continue;
      atLeast(0.5, 'floor');
      const growth = smallPeak && ours.peakBytes / smallPeak;
      if (growth) target('tenfold: peak memory within 20% of that of orders', growth.toFixed(2), growth <= 1.2);
    }
  },
  sets.includes(tenfold) ? '10G' : undefined,
);

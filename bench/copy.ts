import { ok } from 'node:assert';
import { rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { shellWord } from '../contract/names.ts';
import type { SnapshotResult } from '../contract/results.ts';
import { formatSize } from '../contract/units.ts';
import { rangesnap, startWorker } from '../dev/commands.ts';
import { programPath } from '../dev/tools.ts';
import { benchmark, median, peakMemory, printTable, timed } from './harness.ts';
import { dumpOrders, shell } from './mysql-programs.ts';
import { checkSnapshot, mysqlTotals } from './orders-check.ts';

// bench.orders to a directory, against `mysqldump | zstd -1`, in turns.

const rounds = 5;

await benchmark(async ({ stack, port, load, target }) => {
  await load('orders.sql', 'bench.orders');
  // This also brings the table into memory for both.
  const expected = await mysqlTotals(stack.env.RANGESNAP_SOURCE, 'bench.orders');
  const folder = join(stack.folder, 'bench');
  const queue = ['--task-queue', `bench-${process.pid}`];
  const worker = await startWorker(['--allow', folder, ...queue]);
  const zstd = shellWord(programPath('zstd'));
  const ours = { seconds: [] as number[], bytes: 0 };
  const theirs = { seconds: [] as number[], bytes: 0 };

  for (let round = 0; round < rounds; round++) {
    const [seconds, result] = await timed(() =>
      rangesnap<SnapshotResult>(['snapshot', 'bench.orders', '--to', folder, ...queue]),
    );
    await checkSnapshot(result.url, expected);
    ours.seconds.push(seconds);
    ours.bytes = result.bytes;

    const dump = join(folder, 'orders.sql.zst');
    theirs.seconds.push((await timed(() => shell(`${dumpOrders(port)} | ${zstd} -1 > ${shellWord(dump)}`)))[0]);
    ok((await shell(`${zstd} -dc ${shellWord(dump)} | tail -n 1`)).startsWith('-- Dump completed'));
    theirs.bytes = (await stat(dump)).size;
    await rm(folder, { recursive: true });
  }

  const line = (name: string, { seconds, bytes }: typeof ours): string[] => [
    name,
    median(seconds).toFixed(1),
    `${Math.min(...seconds).toFixed(1)}-${Math.max(...seconds).toFixed(1)}`,
    formatSize(bytes),
  ];
  printTable([['', 'median s', 'range s', 'output'], line('rangesnap', ours), line('mysqldump | zstd -1', theirs)]);
  const ratio = median(theirs.seconds) / median(ours.seconds);
  const peak = await peakMemory(worker.pid!);
  target('at least 1.3 times as fast', ratio.toFixed(2), ratio >= 1.3);
  target("the worker's peak memory under 768 MB", formatSize(peak), peak < 768 * 2 ** 20);
});

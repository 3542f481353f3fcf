import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { SnapshotResult } from '../contract/results.ts';
import { formatCount } from '../contract/units.ts';
import { bucket } from '../dev/s3-server.ts';
import { openStore } from '../engine/store/destination.ts';
import { load, orders, patternOf, tenfold, type DataSet } from './data-sets.ts';
import { benchmark, median, printTable, timed, type Bench, type BenchWorker } from './harness.ts';
import { checkSnapshot, sourceTotals } from './totals.ts';

// A full snapshot, then a refresh after each kind of change, in turns. The arguments name the data sets.

const { positionals } = parseArgs({ allowPositionals: true });
const sets = [orders, tenfold].filter(({ name }) => positionals.length === 0 || positionals.includes(name));
const rounds = 3;

/** Which rows to change. */
const changes = {
  '1,000 neighbours': (round: number) => `id > '01KP${round}' ORDER BY id LIMIT 1000`,
  '1% at random': (round: number) => `CRC32(id) % 100 = ${round}`,
};

async function race(bench: Bench, worker: BenchWorker, set: DataSet, destination: string): Promise<void> {
  const kinds = Object.entries(changes).slice(0, set === tenfold ? 1 : undefined);
  const runs = new Map(
    ['full', ...kinds.map(([name]) => name)].map((name) => [name, [] as [number, SnapshotResult][]]),
  );
  const totals = await sourceTotals(bench, set);
  const store = await openStore(destination);
  const take = async (name: string, ...args: string[]): Promise<void> => {
    const run = await timed(() => worker.run(...args));
    await checkSnapshot(bench, run[1].url, set, totals);
    runs.get(name)!.push(run);
  };
  for (let round = 0; round < rounds; round++) {
    await take('full', 'snapshot', patternOf(set), '--to', destination);
    for (const [name, where] of kinds) {
      const update = `UPDATE ${patternOf(set)} SET quantity = quantity + 1 WHERE ${where(round)}`;
      totals[2]! += BigInt((await bench.sql<{ affectedRows: number }>(update)).affectedRows);
      await take(name, 'refresh', destination);
    }
    for (const some of runs.values()) await store.remove(some[round]![1].id);
  }

  const secondsOf = (name: string): number => median(runs.get(name)!.map(([seconds]) => seconds));
  const most = (name: string, of: (result: SnapshotResult) => number): number =>
    Math.max(...runs.get(name)!.map(([, result]) => of(result)));
  const ratio = (name: string): number => secondsOf('full') / secondsOf(name);
  const isS3 = destination.startsWith('s3://');
  printTable([
    [
      `${set.name} to ${isS3 ? 'S3' : 'a directory'}`,
      'median s',
      'times as fast',
      'rows read',
      'parts reused',
      'parts rewritten',
    ],
    ...[...runs.keys()].map((name) => [
      ...[
        name,
        secondsOf(name).toFixed(2),
        ratio(name).toFixed(1),
        formatCount(most(name, (result) => result.sourceRowsRead)),
      ],
      ...(['partsReused', 'partsRewritten'] as const).map((field) =>
        formatCount(most(name, ({ work }) => work[field])),
      ),
    ]),
  ]);
  if (isS3) return;
  const [name, times] = [kinds[0]![0], set === tenfold ? 20 : 4];
  const read = most(name, (result) => result.sourceRowsRead);
  bench.target(`${set.name}, ${name}: at most 2,000 rows read`, formatCount(read), read <= 2000);
  bench.target(`${set.name}, ${name}: at least ${times} times as fast`, ratio(name).toFixed(1), ratio(name) >= times);
}

await benchmark(
  async (bench) => {
    const worker = await bench.startWorker();
    for (const set of sets) {
      await load(bench, set);
      await race(bench, worker, set, join(bench.folder, set.name));
      if (set === orders) await race(bench, worker, set, `s3://${bucket}/refresh-${process.pid}`);
    }
  },
  sets.includes(tenfold) ? '10G' : undefined,
);

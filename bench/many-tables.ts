import { deepStrictEqual } from 'node:assert';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { formatCount, formatSize } from '../contract/units.ts';
import { zip } from '../contract/zip.ts';
import { rangesnap } from '../dev/commands.ts';
import { load, tiny, tinyTables, type DataSet } from './data-sets.ts';
import { benchmark, printTable, timed, type Bench } from './harness.ts';
import { checkSnapshot, sourceTotals } from './totals.ts';
import { fixedOverhead, withPeak } from './usage.ts';

// Measures how the time and memory of each command grow from 2,000 tables to 20,000, or to the number that --tables gives.

const { values } = parseArgs({
  options: { tables: { type: 'string', default: '20000' }, 'no-restore': { type: 'boolean' } },
});
const manyTables = Number(values.tables);
/** What a worker may take for each table beyond the first 20,000, as docs/production.md states it. */
const bytesPerTable = (128 * 2 ** 20) / 20_000;

const memory = 128 * 2 ** 20;

interface Figure {
  command: string;
  seconds: number;
  peak: number;
}

async function everyCommand(bench: Bench, set: DataSet): Promise<Figure[]> {
  await load(bench, set);
  const worker = await bench.startWorker(['--threads', '2', '--memory', String(memory)]);
  const figures: Figure[] = [];
  async function measured<Result>(command: string, work: () => Promise<Result>): Promise<Result> {
    const [peak, [seconds, result]] = await withPeak(worker.pid, () => timed(work));
    console.error(`${set.name}: ${command} took ${seconds.toFixed(1)} s.`);
    figures.push({ command, seconds, peak });
    return result;
  }
  const destination = join(bench.folder, set.name);
  const copy = { ...set, database: `${set.database}_restored` };

  await sourceTotals(bench, set);
  await measured('snapshot', () => worker.run('snapshot', set.database, '--to', destination));
  await bench.sql(`UPDATE ${set.database}.t7 SET name = MD5(name)`);
  const { url } = await measured('refresh', () => worker.run('refresh', destination));
  const totals = await sourceTotals(bench, set);
  await checkSnapshot(bench, url, set, totals);
  await measured('verify', () => rangesnap(['verify', url]));
  if (!values['no-restore']) {
    await measured('restore', () => worker.run('restore', url, '--rename', `${set.database}=${copy.database}`));
    deepStrictEqual(await sourceTotals(bench, copy), totals);
  }
  worker.stop();
  return figures;
}

await benchmark(async (bench) => {
  process.env.RANGESNAP_TARGET = bench.source;
  const sets = [tiny, tinyTables(manyTables, manyTables > 20_000 ? 'more' : 'many')] as const;
  const pairs = zip(await everyCommand(bench, sets[0]), await everyCommand(bench, sets[1]));
  printTable([
    ['', ...sets.map(({ tables }) => `${formatCount(tables.length)} tables, s`), 'peak memory'],
    ...pairs.map(([few, many]) => [
      few.command,
      few.seconds.toFixed(1),
      many.seconds.toFixed(1),
      formatSize(many.peak),
    ]),
  ]);
  for (const [few, { command, seconds, peak }] of pairs) {
    const times = seconds / few.seconds;
    const most = ((command === 'restore' ? 1.1 : 1.2) * manyTables) / tiny.tables.length;
    bench.target(`${command}: at most ${most.toFixed()} times as long`, times.toFixed(1), times <= most);
    // `verify` runs in the command's own process, so the worker's peak memory says nothing about it.
    if (command === 'verify') continue;
    const bound = memory + fixedOverhead + Math.max(0, manyTables - 20_000) * bytesPerTable;
    bench.target(`${command}: within ${formatSize(bound)}`, formatSize(peak), peak <= bound);
  }
});

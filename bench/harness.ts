import { readFile } from 'node:fs/promises';
import { cpus, totalmem } from 'node:os';
import { alignColumns } from '../cli/output.ts';
import { formatSize } from '../contract/units.ts';
import { repositoryFile, runScript } from '../dev/commands.ts';
import { runSql } from '../dev/mysql-server.ts';
import { enterStack, startStack, type Stack } from '../dev/stack.ts';

export interface Bench {
  stack: Stack;
  port: number;
  /** Runs a file of bench/, unless the table that it makes last is there already. */
  load: (file: string, table: string) => Promise<void>;
  /** Prints a figure against its target. A miss fails the benchmark once it has run to its end. */
  target: (what: string, figure: string, isMet: boolean) => void;
}

/** Runs a benchmark on a stack of its own, or on the one that RANGESNAP_TEST_STACK describes. */
export function benchmark(body: (bench: Bench) => Promise<void>): Promise<never> {
  return runScript(async (onExit) => {
    const running = process.env.RANGESNAP_TEST_STACK;
    const stack = running ? (JSON.parse(running) as Stack) : await startStack({ ports: 'free', bufferPool: '4G' });
    if (!running) onExit(() => stack.stop());
    enterStack(stack);
    const url = stack.env.RANGESNAP_SOURCE;
    // Every contender goes without TLS.
    process.env.RANGESNAP_SOURCE = `${url}?ssl-mode=DISABLED`;
    const [{ version }] = await runSql<[{ version: string }]>(url, 'SELECT VERSION() AS version');
    console.log(
      `${cpus().length} × ${cpus()[0]!.model}, ${formatSize(totalmem())}, Node ${process.version}, MySQL ${version}`,
    );

    await body({
      stack,
      port: Number(new URL(url).port),
      async load(file, table) {
        if (await runSql(url, `SELECT 1 FROM ${table} LIMIT 1`).catch(() => undefined)) return;
        console.error(`Loading ${file}.`);
        await runSql(url, await readFile(repositoryFile(`bench/${file}`), 'utf8'));
      },
      target(what, figure, isMet) {
        console.log(`${isMet ? 'met   ' : 'MISSED'}  ${what}: ${figure}`);
        if (!isMet) process.exitCode = 1;
      },
    });
  });
}

export async function timed<Result>(work: () => Promise<Result>): Promise<[seconds: number, result: Result]> {
  const started = performance.now();
  const result = await work();
  return [(performance.now() - started) / 1000, result];
}

export const median = (figures: number[]): number =>
  figures.toSorted((one, other) => one - other)[figures.length >> 1]!;

export function printTable(rows: string[][]): void {
  const figures = rows[0]!.map((_, column) => column).slice(1);
  console.log(`\n${alignColumns(rows, figures).join('\n')}\n`);
}

/** A process's peak resident memory, from Linux's /proc. */
export async function peakMemory(pid: number): Promise<number> {
  return 1024 * Number(/VmHWM:\s+(\d+)/.exec(await readFile(`/proc/${pid}/status`, 'utf8'))![1]);
}

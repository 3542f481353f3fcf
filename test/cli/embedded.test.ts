import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { beforeAll, expect, test } from '@jest/globals';
import { main, rangesnap, start, startRangesnap } from '../support/cli.ts';
import { database, orders, seq } from '../support/mysql.ts';
import { expectSameRows } from '../support/read-back.ts';
import { tempDir, until } from '../support/stack.ts';

let db;
beforeAll(async () => void (db = await orders(20_000)));

const env = { TEMPORAL_ADDRESS: '' };

/** Every live process, as [id, parent's id]. */
const processes = () =>
  execFileSync('ps', ['-A', '-o', 'pid=,ppid=,stat='], { encoding: 'utf8' })
    .trim()
    .split('\n')
    .filter((line) => !line.includes('Z'))
    .map((line) => line.trim().split(/\s+/).map(Number));

function descendants(pid, all = processes()) {
  return all.filter(([, parent]) => parent === pid).flatMap(([child]) => [child, ...descendants(child, all)]);
}

/** Starts a snapshot in a process group of its own, as a shell would, and notes the processes that it starts. */
async function startEmbedded(to, ...flags) {
  const run = startRangesnap(['snapshot', db, '--to', to, '--json', ...flags], { env, detached: true });
  await until('the workflow to start', () => run.output.stderr.includes('on a private Temporal server'));
  const started = descendants(run.child.pid);
  expect(started.length).toBeGreaterThan(0);
  return { ...run, left: () => processes().filter(([pid]) => started.includes(pid)) };
}

test('with no Temporal address it runs its own, with plain lines of progress, and leaves no process', async () => {
  const run = await startEmbedded(tempDir(), '--max-rate', '300KB');
  const { json, stderr } = await run.done;
  await expectSameRows(json.url, db, 't');
  expect(stderr).toMatch(/^copy · 0\/1 ranges/m);
  expect(stderr).not.toContain('\r');
  await until('its processes to end', () => run.left().length === 0, 2000);
});

test('Ctrl-C leaves no process and no manifest, and says how to resume', async () => {
  const to = tempDir();
  const run = await startEmbedded(to, '--max-rate', '20KB');
  await until('the copy', () => run.output.stderr.includes('copy'));
  process.kill(-run.child.pid, 'SIGINT');
  expect(await run.done).toMatchObject({ code: 1, stderr: expect.stringContaining(`--to ${to} --resume 2`) });
  await until('its processes to end', () => run.left().length === 0, 2000);
  expect(readdirSync(to)).toEqual(['_work']);
});

test('nor does SIGKILL leave a process', async () => {
  const run = await startEmbedded(tempDir(), '--max-rate', '20KB');
  run.child.kill('SIGKILL');
  await until('its processes to end', () => run.left().length === 0, 10_000);
  expect((await run.done).code).toBeNull();
});

test('on a terminal it draws a bar with rows, rate and time left; a relative directory becomes absolute', async () => {
  const cwd = tempDir();
  // The planner knows the exact size of a table with fewer than 32 rows. For a larger table, the progress bar would depend
  // on InnoDB's row estimate, which can be far too low.
  const wide = await database(`CREATE TABLE t (id INT PRIMARY KEY, body MEDIUMTEXT);
    INSERT INTO t SELECT i, REPEAT('x', 100000) FROM ${seq(30)}`);
  // A pipe that says it is a terminal.
  const terminal = 'data:text/javascript,Object.assign(process.stderr, { isTTY: true, columns: 120 })';
  const args = ['--import', terminal, main, 'snapshot', wide, '--to', 'out', '--local', '--max-rate', '250KB'];
  const { stdout, stderr } = await start(process.execPath, args, { cwd, env: { TERM: 'xterm' } }).done;
  expect(stderr).toMatch(/\r.{3}█+░+ +\d+% copy · 0\/1 ranges · [\d,]+ rows · [\d,]+ rows\/s · [\d.]+s left/);
  expect(stdout).toMatch(new RegExp(`^${cwd}/out/\\S+\\nCopied 1 table from .*\\nThe snapshot holds 30 rows`));
});

test('--detach is refused when Temporal would end with the command', async () => {
  const result = await rangesnap(['snapshot', db, '--to', tempDir(), '--detach'], { env });
  expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining('Set TEMPORAL_ADDRESS') });
});

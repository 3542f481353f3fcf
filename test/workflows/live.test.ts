import { writeFileSync } from 'node:fs';
import { beforeAll, expect, test } from '@jest/globals';
import { freePorts } from '../../workers/server-process.ts';
import { rangesnap, rangesnapJson, startRangesnap, startWorker, temporal } from '../support/cli.ts';
import { expectMirrored } from '../support/iceberg.ts';
import { leaks, secret } from '../support/leaks.ts';
import { borrowMysql, database, seq, sql, unfollowed } from '../support/mysql.ts';
import { client, failureOf, kept } from '../support/runs.ts';
import { tempDir, unique, until } from '../support/stack.ts';
import { linesOfView } from '../support/views.ts';
import { readMirrorStatus } from '../../engine/repository/mirror-status.ts';
import { findSnapshot } from '../../engine/repository/find-snapshot.ts';
import { openStore } from '../../engine/store/destination.ts';

let source, worker, metrics;
beforeAll(async () => {
  source = kept(await borrowMysql()).url;
  process.env.RANGESNAP_SOURCE = process.env.RANGESNAP_TARGET = source;
  const ports = await freePorts(2);
  metrics = ports[0];
  worker = kept(
    await startWorker({
      env: { RANGESNAP_CATALOG_DOWN: `http://127.0.0.1:${ports[1]}` },
      args: ['--threads', '1', '--metrics', String(metrics)],
    }),
  );
});

const table = (name) =>
  `CREATE TABLE ${name} (id INT PRIMARY KEY, note VARCHAR(60)); INSERT INTO ${name} SELECT i, i FROM ${seq(100)};`;

/** Waits until a mirror's newest snapshot has this many rows in a table. */
async function untilRows(to, name, rows) {
  const store = await openStore(to);
  const newest = () =>
    findSnapshot(store).then(
      ({ manifest }) => manifest,
      () => undefined,
    );
  await until(
    `${rows} rows in ${name}`,
    async () => (await newest())?.tables.find((entry) => entry.table === name)?.rows === rows,
    120_000,
  );
}

async function statusWhen(to, what, holds) {
  const store = await openStore(to);
  return until(
    what,
    () =>
      readMirrorStatus(store).then(
        (status) => holds(status) && status,
        () => undefined,
      ),
    120_000,
  );
}

test('a live mirror copies, follows, takes in new tables, pauses, refuses a second, and starts again where it was', async () => {
  const [db, to] = [await database(table('t'), source), tempDir()];
  const change = (statements) => sql(`USE ${db}; ${statements}`, source);
  const command = ['mirror', db, '--to', to, '--every', '200ms', ...worker.flags];
  const { workflowId } = await rangesnapJson([...command, '--detach']);
  await untilRows(to, 't', 100);
  await change('DELETE FROM t WHERE id = 1');
  await untilRows(to, 't', 99);
  expect(await rangesnap(command)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`already has a live mirror: the workflow ${workflowId}`),
  });

  await change(`${table('added')} ALTER TABLE t ADD more INT; DELETE FROM t WHERE id = 2`);
  await untilRows(to, 'added', 100);
  await untilRows(to, 't', 98);
  expect(await rangesnapJson(['status', to])).toMatchObject({
    live: { workflowId },
    lagSeconds: expect.any(Number),
    views: [],
    tables: [{ state: 'fresh' }, { state: 'fresh' }],
  });
  await until(
    'the lag in the progress',
    async () => (await rangesnapJson(['status', workflowId])).mirror.lagSeconds >= 0,
  );
  expect(await (await fetch(`http://127.0.0.1:${metrics}/metrics`)).text()).toMatch(
    /^rangesnap_mirror_lag_seconds\{.*\} [\d.]+$/m,
  );

  await rangesnapJson(['pause', workflowId]);
  await change('DELETE FROM t WHERE id = 3');
  await statusWhen(to, 'the pause', ({ live }) => live.waiting === 'unpause');
  expect(await rangesnap(['verify', to, '--max-age', '100ms'])).toMatchObject({
    code: 3,
    stdout: expect.stringContaining('last known to equal the source'),
  });
  await untilRows(to, 't', 98);
  await rangesnapJson(['unpause', workflowId]);
  await untilRows(to, 't', 97);

  expect((await rangesnap(['cancel', workflowId])).stdout).toContain(`rangesnap mirror ${db} --to ${to} --every 200ms`);
  expect((await rangesnap(['status', to])).stdout).toContain('No live mirror is running.');
  await change('DELETE FROM t WHERE id = 4');
  const again = unique('live');
  const input = JSON.stringify({ tables: [db], to, every: '200ms' });
  expect(
    await temporal([
      'workflow',
      'start',
      '--type',
      'mirror',
      '--workflow-id',
      again,
      ...worker.flags,
      '--input',
      input,
    ]),
  ).toMatchObject({ code: 0 });
  await untilRows(to, 't', 96);
  expect((await findSnapshot(await openStore(to))).manifest.work.rowsRead).toBe(0);
  await rangesnapJson(['cancel', again]);
  await expectMirrored(to, db, 't', { source });
});

test('other commands work beside a busy live mirror, and its views follow', async () => {
  const [db, to, copy] = [await database(table('t') + table('people'), source), tempDir(), unique('db')];
  const views = `${tempDir()}/views.yaml`;
  writeFileSync(views, `- name: ${db}.total\n  query: SELECT count(*) AS n FROM ${db}.people\n`);
  const run = (...args) => rangesnapJson([...args, ...worker.flags]);
  const { workflowId } = await run('mirror', db, '--to', to, '--every', '100ms', '--views', views, '--detach');
  await statusWhen(to, 'the view', ({ views }) => views[0]?.ageSeconds !== undefined);
  let isWriting = true;
  const writing = (async () => {
    for (let n = 0; isWriting; n++)
      await sql(`UPDATE ${db}.t SET note = 'note ${n}' WHERE id = ${n % 100}; DO SLEEP(0.1)`, source);
  })();

  await sql(`DELETE FROM ${db}.people WHERE id = 1`, source);
  const full = await run('mirror', db, '--to', to, '--full', '--mask', 'people.note=null');
  expect((await findSnapshot(await openStore(to), full.id)).manifest.input.mask).toEqual(['people.note=null']);
  await run('materialize', to);
  expect(await linesOfView(to, `${db}.total`)).toEqual(['99']);
  await run('restore', to, `${db}.people`, '--rename', `${db}=${copy}`);
  expect(await sql(`SELECT COUNT(*), COUNT(note) FROM ${copy}.people`, source)).toEqual([['99', '0']]);
  expect((await rangesnapJson(['prune', to, '--keep', '2'])).removed.length).toBeGreaterThan(2);
  expect(await rangesnapJson(['verify', to, '--deep', '--max-age', '1m'])).toMatchObject({ ok: true });

  isWriting = false;
  await writing;
  await sql(`DELETE FROM ${db}.t WHERE id = 1`, source);
  await untilRows(to, 't', 99);
  await rangesnapJson(['cancel', workflowId]);
  await expectMirrored(to, db, 't', { source });
});

test('a table in doubt is held back until its column is hidden, and the rest go on', async () => {
  const db = await database(`${table('t')} ${table('people')} UPDATE people SET note = '${secret}'`, source);
  const input = { tables: [db], to: tempDir(), every: '200ms', excludeColumn: ['people.note'] };
  const handle = await client.workflow.start('mirror', {
    workflowId: unique('live'),
    taskQueue: worker.taskQueue,
    args: [input],
  });
  await untilRows(input.to, 't', 100);
  await sql(
    `USE ${db}; ${unfollowed('ALTER TABLE people RENAME COLUMN note TO remark')}; DELETE FROM people WHERE id = 1; DELETE FROM t WHERE id = 1`,
    source,
  );
  await untilRows(input.to, 't', 99);
  const { tables, lastFailure } = await statusWhen(input.to, 'the failure', (status) => status.lastFailure);
  expect(tables).toContainEqual(expect.objectContaining({ name: `${db}.people`, state: 'stale' }));
  expect(lastFailure.message).toContain('people.remark');

  await rangesnapJson(['mirror', db, '--to', input.to, '--exclude-column', 'people.remark', ...worker.flags]);
  await sql(`DELETE FROM ${db}.people WHERE id = 2`, source);
  await untilRows(input.to, 'people', 98);
  await handle.cancel();
  await handle.result().catch(() => {});
  expect(await leaks(input.to)).toEqual([]);
});

test('it continues as new, commits while its catalog is down, and can be started again after its workflow has died', async () => {
  const [db, to] = [await database(table('t'), source), tempDir()];
  const input = { tables: [db], to, every: '200ms', catalog: 'down' };
  const start = () =>
    client.workflow.start('mirror', { workflowId: unique('live'), taskQueue: worker.taskQueue, args: [input] });
  const handle = await start();
  await untilRows(to, 't', 100);
  await statusWhen(to, "the catalog's failure", ({ lastFailure }) =>
    lastFailure?.message.includes('the catalog down is behind'),
  );
  // Reports fill the history, as they would in some hours.
  const first = client.workflow.getHandle(handle.workflowId, handle.firstExecutionRunId);
  while ((await first.describe()).historyLength <= 3000) {
    // Temporal fails a workflow task if over 100 events arrive while the task runs, and passes all its signals to the next
    // task. So each batch has only 50 signals, and a query first waits until the worker has handled the previous batch.
    await handle.query('progress');
    await Promise.all(Array.from({ length: 50 }, () => handle.signal('liveReport', {}, null)));
  }
  await until('the next execution', async () => (await handle.describe()).runId !== handle.firstExecutionRunId);
  await sql(`ALTER TABLE ${db}.t ADD more INT; DELETE FROM ${db}.t WHERE id = 1`, source);
  await untilRows(to, 't', 99);

  await handle.terminate();
  const again = await start();
  await statusWhen(to, 'the new owner', ({ live }) => live.workflowId === again.workflowId);
  await sql(`DELETE FROM ${db}.t WHERE id = 2`, source);
  await untilRows(to, 't', 98);
  await rangesnapJson(['cancel', again.workflowId]);
});

test.each([
  [{ every: '5' }, 'from 100ms to 1h'],
  [{ every: '5s', ignoreChanges: ['a.b'] }, 'commits every change'],
  [{ every: '5s', tables: ['no_such_database'] }, 'no_such_database'],
])('a live mirror with %j fails at once', async (fields, message) => {
  const input = { tables: ['mysql.db'], to: tempDir(), ...fields };
  const handle = await client.workflow.start('mirror', {
    workflowId: unique('live'),
    taskQueue: worker.taskQueue,
    args: [input],
  });
  expect(await failureOf(handle)).toMatchObject({ kind: 'usage', message: expect.stringContaining(message) });
});

test('on a private Temporal server it runs until Ctrl-C, and can be started again at once after a kill', async () => {
  const [db, to] = [await database(table('t'), source), tempDir()];
  const start = () => startRangesnap(['mirror', db, '--to', to, '--every', '200ms', '--local']);
  const killed = start();
  await untilRows(to, 't', 100);
  killed.child.kill('SIGKILL');
  await killed.done;

  const command = start();
  await sql(`DELETE FROM ${db}.t WHERE id = 1`, source);
  await untilRows(to, 't', 99);
  await until('the lag', () => /live · .* behind/.test(command.output.stderr));
  command.child.kill('SIGINT');
  expect(await command.done).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('The live mirror has stopped.'),
  });
});

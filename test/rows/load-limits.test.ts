import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { inRun } from '../../engine/run/run.ts';
import { JobCopy } from '../../engine/snapshot/copy/copy-job.ts';
import { rangesnapJson, startWorker } from '../support/cli.ts';
import { beginRun, scope } from '../support/engine.ts';
import { borrowMysql, connect, database, orders, replicate, seq, sql } from '../support/mysql.ts';
import { expectSameRows } from '../support/read-back.ts';
import { tempDir, unique, until } from '../support/stack.ts';
import { grantIn, newUser } from '../support/users.ts';
import { wiretap } from '../support/wiretap.ts';

// Threads_running and replication are a whole server's, so these tests have two to themselves.
let source, replica, tap;
let workers = [];
let replies = [];
beforeAll(async () => {
  [source, replica] = await Promise.all([borrowMysql(), borrowMysql()]);
  const onReply = ({ length }) => replies.push({ length, at: performance.now() });
  tap = await wiretap({ host: '127.0.0.1', port: source.port }, { onReply });
  const env = { RANGESNAP_SOURCE: source.url.replace(source.port, tap.port) };
  const options = { taskQueue: unique('queue'), args: ['--threads', '2'], env };
  workers = await Promise.all([startWorker(options), startWorker(options)]);
  Object.assign(process.env, { RANGESNAP_SOURCE: source.url, RANGESNAP_SOURCE_REPLICA: replica.url });
});
afterAll(async () => {
  await Promise.all([...workers, source, replica].map((running) => running?.stop()));
  tap?.close();
});

const kilobytes = (name, key, rows) =>
  `CREATE TABLE ${name} (id INT ${key}, pad TEXT);
   INSERT INTO ${name} SELECT i, REPEAT('x', 1024) FROM ${seq(rows)}; ANALYZE TABLE ${name};`;

function snapshot(db, flags) {
  [tap.mostOpen, replies] = [0, []];
  return rangesnapJson(['snapshot', db, '--to', tempDir(), '--min-range-rows', '1', ...flags, ...workers[0].flags]);
}

test('--parallel and --max-rate hold across two workers', async () => {
  const db = await database(kilobytes('t', 'PRIMARY KEY', 4096), source.url);
  const { url } = await snapshot(db, ['--ranges', '6', '--parallel', '3', '--max-rate', '1MB']);
  // Neither worker can open three alone, and together they could open four.
  expect(tap.mostOpen).toBe(3);
  const rows = replies.filter(({ length }) => length > 8000);
  // A statement fetches half a second's worth before it is paid for.
  expect(rows.at(-1).at - rows[0].at).toBeGreaterThan(3000);
  await expectSameRows(url, db, 't', source.url);
});

test('--parallel counts the connection that watches over a table with no key', async () => {
  const db = await database(kilobytes('keyless', '', 700) + kilobytes('t', 'PRIMARY KEY', 400), source.url);
  const { url } = await snapshot(db, ['--ranges', '2', '--parallel', '3', '--max-rate', '700KB']);
  expect(tap.mostOpen).toBe(3);
  for (const table of ['keyless', 't']) await expectSameRows(url, db, table, source.url);
});

test('--max-rate holds for a table with no key', async () => {
  const db = await database(kilobytes('t', '', 1024), source.url);
  const run = await beginRun({ tables: [db], maxRate: '1MB', parallel: 1 });
  const began = performance.now();
  await run.copy();
  expect(performance.now() - began).toBeGreaterThan(1000);
});

/** Expects a copy to stand still, for that reason, from `press` until `release`, and then to read each row once. */
async function expectBackOff({ server, db, input, reason, press, release }) {
  const run = await beginRun({ tables: [db], ...input, maxRate: '100KB', parallel: 1 });
  let copy;
  const copied = inRun(run.ref, scope, (opened) => (copy = new JobCopy(opened, run.jobs[0], 2 ** 28)).copy());
  try {
    await until('the first rows', () => copy?.progress.sourceRowsRead > 0);
    await press();
    await until(reason, () => copy.progress.waiting === reason, 20_000);
    const { sourceRowsRead } = copy.progress;
    // Counts the status queries by event name. Performance Schema's table of statement digests has a fixed size, and
    // earlier tests on a borrowed server may have filled it.
    const asked = async () => {
      const [[count]] = await sql(
        `SELECT SUM(COUNT_STAR) FROM performance_schema.events_statements_summary_global_by_event_name
         WHERE EVENT_NAME REGEXP '/show_(replica_)?status$'`,
        server.url,
      );
      return Number(count);
    };
    const before = await asked();
    await until('it to ask twice more', async () => (await asked()) >= before + 2);
    expect(copy.progress).toMatchObject({ sourceRowsRead, waiting: reason });
    run.ref.loadLimits.maxBytesPerSecond = 2 ** 30;
  } finally {
    await release();
  }
  const result = await copied;
  expect(copy.progress.waiting).toBeUndefined();
  run.rows = result.rows;
  expect(await expectSameRows((await run.finish()).url, db, 't', server.url)).toBe(result.sourceRowsRead);
}

test('copying backs off while Threads_running is over the limit', async () => {
  const [holder, ...waiters] = await Promise.all(Array.from({ length: 7 }, () => connect(source.url)));
  await expectBackOff({
    server: source,
    db: await orders(20_000, source.url),
    input: { maxThreadsRunning: 5 },
    reason: 'Threads_running is over 5',
    press: async () => {
      await holder.query("DO GET_LOCK('busy', 0)");
      for (const waiter of waiters) void waiter.query("DO GET_LOCK('busy', 60)").then(() => waiter.end());
    },
    release: () => holder.end(),
  });
});

test("copying backs off while a replica's lag is over the limit, or unknown", async () => {
  const caughtUp = await replicate(source, replica);
  const db = await orders(20_000, source.url);
  const busy = await database('CREATE TABLE t (id INT PRIMARY KEY)', source.url);
  await caughtUp();
  const holder = await connect(replica.url);
  const common = { server: replica, db, input: { source: 'replica', maxReplicaLag: '1s' } };
  await expectBackOff({
    ...common,
    reason: "the replica's lag is over 1.0s",
    press: async () => {
      await holder.query(`LOCK TABLES ${busy}.t READ`);
      await sql(`INSERT INTO ${busy}.t VALUES (1)`, source.url);
    },
    release: () => holder.end(),
  });
  await expectBackOff({
    ...common,
    reason: 'replication is stopped, so its lag is unknown',
    press: () => sql('STOP REPLICA SQL_THREAD', replica.url),
    release: () => sql('START REPLICA', replica.url),
  });
});

test('--max-replica-lag without its privilege fails at once, with a GRANT that works', async () => {
  const db = await orders(10, source.url);
  process.env.RANGESNAP_SOURCE_READER = (await newUser([`SELECT ON ${db}.*`], { server: source.url })).url;
  const begin = () => beginRun({ tables: [db], source: 'reader', maxReplicaLag: '1s' });
  const error = await begin().catch((thrown) => thrown);
  expect(error).toMatchObject({ kind: 'usage', message: expect.stringContaining('GRANT REPLICATION CLIENT ON *.*') });
  await sql(grantIn(error.message), source.url);
  expect((await (await (await begin()).copy()).finish()).rows).toBe(10);
});

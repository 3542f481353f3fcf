import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, test } from '@jest/globals';
import { programPath } from '../../dist/dev/tools.js';
import { start } from '../support/cli.ts';
import { takeMirror, takeRefresh, takeSnapshot } from '../support/engine.ts';
import { openLive } from '../support/live.ts';
import { connect, database, sql } from '../support/mysql.ts';
import { restoreSnapshot, storedBytes, tablesOf } from '../support/round-trip.ts';
import { tempDir, unique, until } from '../support/stack.ts';

const tables = `CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, total INT);
  CREATE TABLE totals (id INT PRIMARY KEY, total INT); INSERT INTO totals VALUES (1, 0);`;
const keyless = 'CREATE TABLE trail (n INT);';

/** Matches the statement that opens the seal's read view. */
const opening = (isMariadb) => (isMariadb ? /SNAPSHOT, READ ONLY/ : /SELECT 1 FROM \S+ LIMIT 1$/);

export function testHandovers(servers) {
  const { isMariadb } = servers;
  const onSource = (statements) => sql(statements, servers.source.url);
  const onTarget = (statements) => sql(statements, servers.target.url);
  const logEnd = async () => {
    const [[file, offset]] = await onSource(isMariadb ? 'SHOW MASTER STATUS' : 'SHOW BINARY LOG STATUS');
    return { file, offset: Number(offset) };
  };
  const rowsOf = async ({ url }, db) =>
    Promise.all((await tablesOf(url, db)).map((name) => storedBytes(url, db, name)));

  /** Commits `statement` just before each read view opens, so that the seal never finds a pause. Returns what ends that. */
  function writeAtEachOpening(statement) {
    let isOn = true;
    const arm = () =>
      servers.proxy.hold(opening(isMariadb), async () => {
        if (!isOn) return;
        // Under --lock, this write has to wait.
        await Promise.race([onSource(statement), sleep(300)]);
        arm();
      });
    arm();
    return () => void (isOn = false);
  }

  /** Runs `work` under two writers. A replica that misses or repeats one of their commits differs, or stops. */
  async function underWriters(db, work, more = '') {
    let isDone = false;
    const writers = [0, 1].map(async () => {
      const writer = await connect(servers.source.url);
      await writer.query(`USE ${db}`);
      // The tables are written in the order of their names, in which MySQL also locks them, so --lock causes no deadlock.
      for (; !isDone; await sleep(8))
        await writer.query(
          `BEGIN; INSERT INTO orders (total) VALUES (1); UPDATE totals SET total = total + 1; ${more} COMMIT`,
        );
      await writer.end();
    });
    try {
      const result = await work();
      await sleep(100);
      return result;
    } finally {
      isDone = true;
      await Promise.all(writers);
    }
  }

  /** Restores a snapshot, runs the printed statements, and expects the replica to reach the source's rows. */
  async function expectReplica(snapshot, db) {
    const { replica } = await restoreSnapshot({ snapshot });
    // The replica must skip the tables that it lacks.
    await onSource(`INSERT INTO ${servers.other}.t VALUES (); INSERT INTO ${db}.orders (total) VALUES (2)`);
    const { port, password } = new URL(servers.source.url);
    const filled = replica
      .join('\n')
      .replace("'HOST'", "'127.0.0.1'")
      .replace('= 3306', `= ${port}`)
      .replace("'USER'", "'root'")
      .replace("'PASSWORD'", `'${password}'`);
    await onTarget(filled);
    const { file, offset } = await logEnd();
    expect(await onTarget(`SELECT ${isMariadb ? 'MASTER' : 'SOURCE'}_POS_WAIT('${file}', ${offset}, 60) >= 0`)).toEqual(
      [['1']],
    );
    expect(await rowsOf(servers.target, db)).toEqual(await rowsOf(servers.source, db));
    expect(await onTarget(`SELECT @@global.${isMariadb ? 'slave' : 'replica'}_exec_mode`)).toEqual([['STRICT']]);
    return replica.join('\n');
  }

  const newDatabase = async (more = '') => {
    servers.other ??= await database('CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)', servers.source.url);
    return database(tables + more, servers.source.url);
  };

  afterEach(() => onTarget(`STOP REPLICA; RESET REPLICA ALL; ${isMariadb ? '' : 'RESET BINARY LOGS AND GTIDS'}`));

  describe.each(isMariadb ? ['with'] : ['without', 'with'])('%s GTIDs,', (mode) => {
    const hasGtids = mode === 'with';

    test('an idle source gives the end of its binary log, in a snapshot, a refresh and a live commit', async () => {
      const steps = [
        'enforce_gtid_consistency = ON',
        'gtid_mode = OFF_PERMISSIVE',
        'gtid_mode = ON_PERMISSIVE',
        'gtid_mode = ON',
      ];
      for (const run of hasGtids && !isMariadb ? [onSource, onTarget] : [])
        await run(steps.map((step) => `SET GLOBAL ${step}`).join(';'));
      const db = await newDatabase();
      const expectAtEnd = async ({ position, replayFrom }) => {
        const [[gtids]] = await onSource(isMariadb ? 'SELECT @@gtid_binlog_pos' : 'SELECT @@gtid_executed');
        expect(gtids !== '').toBe(hasGtids);
        expect(position).toEqual({ ...(await logEnd()), gtids: gtids || undefined });
        expect(replayFrom).toEqual(position);
      };
      const to = tempDir();
      await expectAtEnd(await takeSnapshot({ tables: [db], to }));
      await onSource(`INSERT INTO ${db}.orders VALUES ()`);
      await expectAtEnd(await takeRefresh({ destination: to }));
      const live = await openLive({ tables: [db] });
      await onSource(`INSERT INTO ${db}.orders VALUES ()`);
      await live.commit();
      await expectAtEnd(await live.newest());
    });

    test.each([
      ['a source that never pauses', { lock: !isMariadb }, (db) => `INSERT INTO ${db}.trail VALUES (2)`],
      ['a source whose other databases never pause', {}, () => `INSERT INTO ${servers.other}.t VALUES ()`],
    ])('a replica starts from the exact position of %s', async (_, input, write) => {
      const db = await newDatabase(keyless);
      const stop = writeAtEachOpening(write(db));
      const take = () => takeSnapshot({ tables: [db], ...input });
      // Only where the position is certain can the selected tables have writers of their own.
      const isCertain = isMariadb || input.lock;
      const { url, position } = await (
        isCertain ? underWriters(db, take, 'INSERT INTO trail VALUES (1);') : take()
      ).finally(stop);
      expect(position.gtids !== undefined).toBe(hasGtids);
      expect(await expectReplica(url, db)).not.toContain('IDEMPOTENT');
    });

    test('a replica starts from whichever position a mirror gets under writers', async () => {
      const db = await newDatabase();
      await expectReplica((await underWriters(db, () => takeMirror({ tables: [db] }))).url, db);
    });

    if (isMariadb) return;
    test('without an exact position, a replica replays idempotently, unless a table has no key', async () => {
      const db = await newDatabase();
      const stop = writeAtEachOpening(`INSERT INTO ${db}.orders (total) VALUES (3)`);
      const { url, position, replayFrom } = await underWriters(db, () => takeSnapshot({ tables: [db] }));
      await onSource(`USE ${db}; ${keyless}`);
      const withKeyless = await takeSnapshot({ tables: [db] }).finally(stop);
      expect([position, replayFrom.gtids !== undefined]).toEqual([undefined, hasGtids]);

      const { replica, notes } = await restoreSnapshot({ snapshot: withKeyless.url });
      expect([replica, notes]).toEqual([undefined, [expect.stringContaining(`could duplicate rows of ${db}.trail`)]]);
      await onTarget(`DROP DATABASE ${db}`);
      expect(await expectReplica(url, db)).toContain('IDEMPOTENT');
    });
  });

  test('a stale table or a prepared XA transaction rules out an exact position', async () => {
    const db = await newDatabase();
    const to = tempDir();
    const first = await takeSnapshot({ tables: [db], to });
    await onSource(`INSERT INTO ${db}.totals VALUES (2, 0)`);
    const stale = await takeRefresh({ destination: to, keepStale: [`${db}.totals`] });
    const fresh = await takeRefresh({ destination: to });
    const writer = await connect(servers.source.url);
    const xid = `'${unique('x')}'`;
    await writer.query(`XA START ${xid}; INSERT INTO ${db}.orders VALUES (); XA END ${xid}; XA PREPARE ${xid}`);
    const duringXa = await takeRefresh({ destination: to });
    await writer.query(`XA COMMIT ${xid}`);
    await writer.end();
    const startOf = ({ position: { file, offset } }) => ({ file, offset });
    expect([stale.position, stale.replayFrom]).toEqual([undefined, startOf(first)]);
    expect([duringXa.position, duringXa.replayFrom]).toEqual([undefined, startOf(fresh)]);
  });

  test.each([
    ['renamed', {}, (db) => ({ rename: [`${db}=${unique('copy')}`] })],
    ['masked', { mask: ['total=null'] }, () => ({})],
  ])('a %s copy is not offered as a replica', async (_, taken, restored) => {
    const db = await newDatabase();
    const { url } = await takeSnapshot({ tables: [db], ...taken });
    const { position, replica } = await restoreSnapshot({ snapshot: url, ...restored(db) });
    expect([position.file, replica]).toEqual([expect.any(String), undefined]);
  });

  test.each([
    [
      'a cascade from another database',
      () =>
        `CREATE TABLE c (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES ${servers.other}.t (id) ON DELETE CASCADE)`,
      'cascade to',
    ],
    [
      'a trigger that is left out',
      () => 'CREATE TRIGGER g AFTER INSERT ON orders FOR EACH ROW UPDATE totals SET total = 1',
      'triggers are not restored',
    ],
  ])('a copy with %s is not offered as a replica', async (_, statement, reason) => {
    const db = await newDatabase();
    await onSource(`USE ${db}; ${statement()}`);
    const { replica, notes } = await restoreSnapshot({ snapshot: (await takeSnapshot({ tables: [db] })).url });
    expect([replica, notes.join()]).toEqual([undefined, expect.stringContaining(reason)]);
  });

  test('one whole database of a snapshot is replicated with its later tables, and single tables with a note', async () => {
    const [db, second] = [await newDatabase(), await newDatabase()];
    const { url } = await takeSnapshot({ tables: [db, second] });
    const whole = await restoreSnapshot({ snapshot: url, tables: [db] });
    const single = await restoreSnapshot({ snapshot: url, tables: [`${second}.orders`] });
    expect([whole.replica[0], whole.notes]).toEqual([expect.stringMatching(/\w\.%'\)?;$/), []]);
    expect(single.notes).toEqual([expect.stringContaining('names single tables')]);
  });

  // Debian packages mariadb-binlog only together with a system service.
  if (isMariadb) return;
  test.each(['untilTime', 'beforeTransaction'])('the printed command %s undoes a bad UPDATE', async (kind) => {
    const db = await newDatabase(keyless);
    const to = tempDir();
    await takeSnapshot({ tables: [db], to });
    await onSource(`USE ${db}; INSERT INTO orders (total) VALUES (5), (6); INSERT INTO trail VALUES (1); INSERT INTO ${servers.other}.t VALUES ();
      FLUSH BINARY LOGS; ALTER TABLE orders ADD note TEXT; UPDATE orders SET note = 'é' WHERE id = 1`);
    const good = await rowsOf(servers.source, db);
    const second = Math.floor(Date.now() / 1000) + 1;
    await until('the next second', () => Date.now() > 1000 * second + 20);
    const bad = await logEnd();
    await onSource(`UPDATE ${db}.orders SET total = 0`);

    const { replay, notes } = await restoreSnapshot({ snapshot: to, at: new Date(1000 * second).toISOString() });
    expect(notes).toEqual([expect.stringMatching(/as of .*, which is [\d.]+m?s before /)]);
    const cwd = tempDir();
    for (const name of ['source', 'target']) {
      const { port, password } = new URL(servers[name].url);
      writeFileSync(
        join(cwd, `${name}.cnf`),
        `[client]\nhost=127.0.0.1\nport=${port}\nuser=root\npassword=${password}\n`,
      );
    }
    const command = replay[kind].join('\n').replace('LATER_FILES', bad.file).replace('POSITION', bad.offset);
    const env = { PATH: `${dirname(programPath('mysql'))}:${process.env.PATH}`, TZ: 'Asia/Tokyo' };
    expect(await start('bash', ['-eo', 'pipefail', '-c', command], { cwd, env }).done).toMatchObject({
      code: 0,
      stderr: '',
    });
    expect(await rowsOf(servers.target, db)).toEqual(good);
  });
}

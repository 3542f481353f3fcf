import { afterEach, describe, expect, test } from '@jest/globals';
import { rangesnap } from './cli.ts';
import { beginRun, copiedRun, takeRefresh, takeSnapshot } from './engine.ts';
import { connect, seq } from './mysql.ts';
import { duck, findTable } from './read-back.ts';
import { expectSameDatabase, restoreSnapshot } from './round-trip.ts';
import { table } from './sealing.ts';
import { tempDir, unique, until } from './stack.ts';
import { grantIn, logGrant, newUser } from './users.ts';
import { preparing } from './tcp-proxy.ts';

// The wide seal, tables with no view, and locks, on any kind of server. `source` is from `useOwnSource`.

const small = { minRangeRows: 10, parallel: 4 };
const helperOpens = /CONSISTENT SNAPSHOT, READ ONLY/;
const onOne = expect.stringContaining('read on one connection');

/** SQL for a table of 400 rows whose `n` is 0. */
const filled = (name, more = '', options = '') =>
  `CREATE TABLE ${name} (id INT NOT NULL, n INT, tag VARCHAR(9)${more && `, ${more}`}) ${options};
   INSERT INTO ${name} (id, n, tag) SELECT i, 0, IF(i % 9, CONCAT(IF(i % 2, 'k', 'K'), i % 23), NULL) FROM ${seq(400)};
   ANALYZE TABLE ${name};`;
const partitioned = (name) => filled(name, '', 'PARTITION BY HASH (id) PARTITIONS 8');

const valuesIn = async ({ url }, db, ...names) =>
  (
    await duck(
      `${names.map((name) => `SELECT DISTINCT n FROM read_parquet(${findTable(url, db, name).glob})`).join(' UNION ')} ORDER BY 1`,
    )
  ).flat();

export function testWideSeals(source, isMariadb = false) {
  const undo = [];
  // Each try opens three helpers' read views in this way, and on MariaDB the main connection's too.
  const opensPerTry = isMariadb ? 4 : 3;
  afterEach(async () => {
    for (const step of undo.splice(0)) await step();
  });
  const connection = async () => {
    const opened = await connect(source.url);
    undo.push(() => opened.destroy());
    return opened;
  };

  /** Calls `meanwhile` before every request that matches, until the test ends. */
  function always(pattern, meanwhile) {
    let isOn = true;
    undo.push(() => (isOn = false));
    const hold = () => source.proxy.hold(pattern, async () => isOn && (hold(), await meanwhile()));
    hold();
  }

  /** From now on: the requests, each with its connection. */
  function record() {
    const [{ onRequest }, requests] = [source.proxy, []];
    source.proxy.onRequest = (chunk, link) => (requests.push([chunk.toString(), link]), onRequest(chunk, link));
    undo.push(() => (source.proxy.onRequest = onRequest));
    const matching = (pattern) => requests.filter(([text]) => pattern.test(text));
    const readers = (name) =>
      new Set(matching(new RegExp(`\x16SELECT .* FROM \`\\w+\`.\`${name}\``)).map(([, link]) => link)).size;
    return { matching, readers };
  }

  /** The input for a user with SELECT and these grants, through the proxy. */
  async function asUser(db, ...grants) {
    const user = await newUser([`SELECT ON ${db}.*`, ...grants], { server: source.url });
    const url = Object.assign(new URL(source.proxy.url), { username: user.name, password: user.password });
    process.env.RANGESNAP_SOURCE_READER = url.href;
    return { tables: [db], source: 'reader', ...small };
  }

  describe('a wide seal', () => {
    const keyed = filled('t', 'PRIMARY KEY (id)');
    test.each([
      ['by its planned ranges', keyed, 'RENAME TABLE t TO x, x TO t'],
      ['by the key of a table that was altered', keyed, 'ALTER TABLE t ADD c INT DEFAULT 7; ANALYZE TABLE t'],
      ['by the key of a new table', filled('other'), keyed],
      ['by partition', partitioned('t'), 'DELETE FROM t WHERE id = 1'],
      ['by an index with NULLs and equal values', filled('t', 'KEY (tag)'), 'DELETE FROM t WHERE id = 1'],
      ['by a descending index', filled('t', 'KEY (id DESC, n)'), 'DELETE FROM t WHERE id = 1'],
    ])('splits a table %s, and a refresh and a restore go on from it', async (_, setup, changes) => {
      const db = await source.database(setup);
      const run = await copiedRun({ tables: [db], ...small });
      await source.sql(`USE ${db}; ${changes}`);
      const seen = record();
      const result = await run.finish();
      expect(seen.readers('t')).toBeGreaterThanOrEqual(3);
      expect(seen.matching(helperOpens)).toHaveLength(opensPerTry);
      await source.expectSame(result, db);
      expect(result.notes).not.toContainEqual(onOne);

      const copy = unique('copy');
      process.env.RANGESNAP_TARGET = source.url;
      await restoreSnapshot({ snapshot: result.url, rename: [`${db}=${copy}`] });
      await expectSameDatabase([source.url, db], [source.url, copy]);
      await source.sql(`UPDATE ${db}.t SET n = 5 WHERE id = 300`);
      await source.expectSame(await takeRefresh({ destination: run.ref.destination }), db);
    });

    /** A copied run whose tables are dirty as a whole. */
    async function dirtyRun(setup = partitioned('t'), input = {}) {
      const db = await source.database(setup);
      const run = await copiedRun({ tables: [db], count: 'none', ...small, ...input });
      await source.sql(`UPDATE ${db}.t SET n = n + 1`);
      return { db, run };
    }

    test('a write between two views has them all opened again', async () => {
      const { db, run } = await dirtyRun();
      source.proxy.hold(helperOpens, () => source.sql(`UPDATE ${db}.t SET n = 2`));
      const seen = record();
      expect(await valuesIn(await run.finish(), db, 't')).toEqual([2]);
      expect([seen.readers('t'), seen.matching(helperOpens).length]).toEqual([4, 2 * opensPerTry]);
    });

    test('so does a cascade through a foreign key that is newer than the run, and an XA COMMIT', async () => {
      const { db, run } = await dirtyRun(filled('t', 'KEY (id)'));
      const [outside, writer] = [await source.database(table('p', 3)), await connection()];
      await source.sql(`ALTER TABLE ${db}.t ADD FOREIGN KEY (n) REFERENCES ${outside}.p (id) ON UPDATE CASCADE;
        ANALYZE TABLE ${db}.t`);
      source.proxy.hold(helperOpens, () => source.sql(`UPDATE ${outside}.p SET id = 7 WHERE id = 1`));
      expect(await valuesIn(await run.finish(), db, 't')).toEqual([7]);

      const second = await dirtyRun();
      await writer.query(`XA START 'w'; UPDATE ${second.db}.t SET n = 2; XA END 'w'; XA PREPARE 'w'`);
      source.proxy.hold(helperOpens, () => writer.query("XA COMMIT 'w'"));
      expect(await valuesIn(await second.run.finish(), second.db, 't')).toEqual([2]);
    });

    test('and an XA COMMIT whose PREPARE came just before the floor', async () => {
      const [{ db, run }, writer] = [await dirtyRun(), await connection()];
      // The definitions are read twice before the views open. The second time is after a floor, and before the window's.
      const definition = /SHOW CREATE TABLE/;
      const prepare = () => writer.query(`XA START 'w'; UPDATE ${db}.t SET n = 2; XA END 'w'; XA PREPARE 'w'`);
      source.proxy.hold(definition, () => source.proxy.hold(definition, prepare));
      source.proxy.hold(helperOpens, () => writer.query("XA COMMIT 'w'"));
      const seen = record();
      expect(await valuesIn(await run.finish(), db, 't')).toEqual([2]);
      expect(seen.matching(helperOpens)).toHaveLength(2 * opensPerTry);
    });

    test('a table that is never quiet is left to the main view, and it alone counts against the limit', async () => {
      const { db, run } = await dirtyRun(partitioned('t') + partitioned('u'), { maxSerialSize: '1KB' });
      await source.sql(`UPDATE ${db}.u SET n = 1`);
      always(helperOpens, () => source.sql(`UPDATE ${db}.t SET n = n + 1`));
      const refusal = (await run.seal().catch((error) => error)).messageFor('command');
      expect(refusal).toMatch(new RegExp(`is 1.0 KB. ${db}.t: .* use --lock`));

      run.ref.loadLimits.maxSerialBytes = 2 ** 30;
      const seen = record();
      const result = await run.finish();
      expect(await valuesIn(result, db, 't')).toHaveLength(1);
      expect([seen.readers('t'), seen.readers('u')]).toEqual([1, 4]);
      expect(result.notes).toContainEqual(expect.stringContaining(`${db}.t: read on one connection`));
    });

    test('a table under a parent that the user may not read is left to the main view', async () => {
      const outside = await source.database(table('p', 1));
      const key = `KEY (id), FOREIGN KEY (n) REFERENCES ${outside}.p (id) ON DELETE CASCADE`;
      const db = await source.database(filled('t', key));
      const seen = record();
      await source.expectSame(await takeSnapshot(await asUser(db, logGrant)), db);
      expect(seen.readers('t')).toBe(1);
    });

    test('ranges in which most keys are dirty are shared too', async () => {
      const db = await source.database(`CREATE TABLE t (id CHAR(64) PRIMARY KEY, n INT);
        INSERT INTO t SELECT LPAD(i, 64, 0), 0 FROM ${seq(20_000)}; ANALYZE TABLE t`);
      const run = await copiedRun({ tables: [db], ...small, ranges: 4 }, 2 ** 24);
      await source.sql(`UPDATE ${db}.t SET n = 1`);
      const seen = record();
      const result = await run.finish();
      expect([await valuesIn(result, db, 't'), result.rows, seen.readers('t')]).toEqual([[1], 20_000, 2]);
    });

    test('a lost view fails the attempt, and the next one has another instant throughout', async () => {
      const { db, run } = await dirtyRun();
      source.proxy.hold(/information_schema.PARTITIONS/, async () => {
        const views = await source.sql(`SELECT ID FROM information_schema.PROCESSLIST
          WHERE COMMAND = 'Sleep' AND USER = 'root' ORDER BY ID`);
        // The first is the main one, and the watch for DDL comes after the other three.
        await source.sql(`KILL ${views[1]}; UPDATE ${db}.t SET n = 2`);
      });
      await expect(run.seal()).rejects.toMatchObject({ kind: 'transient' });
      expect(await valuesIn(await run.finish(), db, 't')).toEqual([2]);
    });

    test('every view gives way to an ALTER within 3 s', async () => {
      const { db, run } = await dirtyRun();
      let altered;
      const alter = () => (altered = source.sql(`SET lock_wait_timeout = 3; ALTER TABLE ${db}.t ADD c INT`));
      // By then the other views hold the table.
      source.proxy.hold(/PARTITION \(`p7`\)/, () => alter().catch(() => {}));
      await expect(run.seal()).rejects.toThrow('gave way');
      await altered;
      await source.expectSame(await run.finish(), db);
    });

    test("it makes do with fewer views if the user's connections or the thread's memory run out", async () => {
      const db = await source.database(partitioned('t'));
      const input = await asUser(db, logGrant);
      const [limited, cramped] = [
        await copiedRun({ ...input, parallel: 8 }),
        await copiedRun({ tables: [db], ...small }, 2 ** 24),
      ];
      const { username } = new URL(process.env.RANGESNAP_SOURCE_READER);
      await source.sql(`ALTER USER ${username} WITH MAX_USER_CONNECTIONS 7; UPDATE ${db}.t SET n = 1`);
      for (const [run, most] of [
        [limited, 4],
        [cramped, 2],
      ]) {
        const seen = record();
        await source.expectSame(await run.finish(), db);
        expect(seen.readers('t')).toBeLessThanOrEqual(most);
        expect(seen.readers('t')).toBeGreaterThan(1);
        await undo.pop()();
      }
    });
  });

  const engines = ['MyISAM', 'MEMORY', ...(isMariadb ? ['Aria'] : [])];
  /** Its first table has no view. */
  const mixed = (engine = 'MyISAM') =>
    filled('a', 'PRIMARY KEY (id)', `ENGINE = ${engine}`) + filled('t', 'PRIMARY KEY (id)');
  const readOfA = preparing('SELECT .* FROM `\\w+`.`a`');
  const unsplit = { minRangeRows: 50_000, count: 'none' };

  describe('a table with no view', () => {
    test.each(engines)(
      'of %s is snapshotted, refreshed and restored, with three grants and no lock',
      async (engine) => {
        const rich = engine === 'MEMORY' ? '' : ", j JSON, b BLOB, g POINT, f BIT(3) DEFAULT b'101'";
        const db = await source.database(`${mixed(engine)} ${filled('k', `KEY (tag)${rich}`, `ENGINE = ${engine}`)}
        ${rich && `UPDATE k SET j = '{"a": [1]}', b = tag, g = POINT(id, 1)`}`);
        const [to, seen, copy] = [tempDir(), record(), unique('copy')];
        await source.expectSame(await takeSnapshot({ ...(await asUser(db, logGrant)), to }), db);
        // As a restart does to MEMORY.
        await source.sql(`USE ${db}; UPDATE k SET n = 3 WHERE id < 9; SET sql_log_bin = 0; DELETE FROM a WHERE id > 5`);
        const result = await takeRefresh({ destination: to, ifChanged: true });
        await source.expectSame(result, db);
        expect([result.sourceRowsRead, seen.matching(/LOCK TABLES/)]).toEqual([406, []]);
        process.env.RANGESNAP_TARGET = source.url;
        await restoreSnapshot({ snapshot: result.url, rename: [`${db}=${copy}`] });
        await expectSameDatabase([source.url, db], [source.url, copy]);
      },
    );

    test('does not stand in for the read that opens the view', async () => {
      const db = await source.database(mixed());
      const run = await copiedRun({ tables: [db], ...unsplit });
      await source.sql(`UPDATE ${db}.t SET n = 1 WHERE id = 1`);
      source.proxy.hold(/UTC_TIMESTAMP/, () => source.sql(`UPDATE ${db}.t SET n = 2 WHERE id < 9`));
      expect(await valuesIn(await run.finish(), db, 't')).toEqual([0, 1]);
    });

    /** The read sees 1 in a table that has 0 before and after it, so no checksum tells. */
    async function sealAroundBlip(writer, input, afterwards = () => {}) {
      const db = await source.database(mixed());
      const run = await copiedRun({ tables: [db], ...unsplit });
      await writer.query(`USE ${db}; ${input}`);
      source.proxy.hold(readOfA, async () => {
        await writer.query('UPDATE a SET n = 1');
        source.proxy.hold(/CHECKSUM TABLE/, () => writer.query('UPDATE a SET n = 0').then(afterwards));
      });
      return valuesIn(await run.finish(), db, 'a');
    }

    test('is read again if the log shows a write', async () => {
      expect(await sealAroundBlip(await connection(), 'DO 0')).toEqual([0]);
    });

    test('is read again if an open transaction in statement format has written it', async () => {
      const writer = await connection();
      const begin = 'SET binlog_format = STATEMENT; BEGIN; UPDATE t SET n = 9 WHERE id = 1';
      const commitLater = () => source.proxy.hold(/rangesnap 1 /, () => writer.query('COMMIT'));
      expect(await sealAroundBlip(writer, begin, commitLater)).toEqual([0]);
    });

    test('is read again if it was written through a MERGE table, under whose name the log has that', async () => {
      const db = await source.database(mixed());
      const other = await source.database(
        `CREATE TABLE m LIKE ${db}.a; ALTER TABLE m ENGINE = MERGE UNION = (${db}.a)`,
      );
      const run = await copiedRun({ tables: [db], ...unsplit });
      source.proxy.hold(readOfA, () => source.sql(`UPDATE ${db}.t SET n = 1; UPDATE ${other}.m SET n = 1`));
      expect(await valuesIn(await run.finish(), db, 'a', 't')).toEqual([1]);
    });

    test('that is written all the time is named with the ways out, and a resume with a lock cures that', async () => {
      const db = await source.database(mixed());
      const input = { tables: [db], to: tempDir(), ...unsplit };
      const run = await copiedRun(input);
      const writes = [];
      always(readOfA, async () => {
        let isDone = false;
        writes.push(source.sql(`UPDATE ${db}.a SET n = n + 1`).then(() => (isDone = true)));
        await until('the write', async () => isDone || (await waitingWriters()) > 0);
      });
      const error = await run.seal().catch((error) => error);
      expect(error.kind).toBe('usage');
      expect(error.messageFor('command')).toMatch(
        new RegExp(`^${db}.a \\(MyISAM\\) changed .*--lock.*InnoDB.*--exclude`),
      );

      const before = writes.length;
      const resumed = await beginRun({ ...input, resume: run.ref.id, lock: true });
      expect(await valuesIn(await (await resumed.copy()).finish(), db, 'a')).toEqual([before]);
      expect(await Promise.all(writes)).toHaveLength(before + 1);
    });
  });

  const waitingWriters = async () =>
    (await source.sql("SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for table%lock'")).length;

  describe('a lock', () => {
    const locking = async (db) => ({ ...(await asUser(db, `LOCK TABLES ON ${db}.*`)), lock: true, count: 'none' });

    test('makes a seal wide with no log, holds a cascade back, and is gone before any row is read', async () => {
      const outside = await source.database(`CREATE TABLE top (id INT PRIMARY KEY); INSERT INTO top VALUES (0);
        CREATE TABLE p (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON UPDATE CASCADE); INSERT INTO p VALUES (0)`);
      const key = `PRIMARY KEY (id), FOREIGN KEY (n) REFERENCES ${outside}.p (id) ON UPDATE CASCADE`;
      const db = await source.database(filled('t', key));
      const run = await copiedRun({ ...(await locking(db)), ranges: 8, maxSerialSize: isMariadb ? '1MB' : '1KB' });
      let [written, isDone] = [undefined, false];
      source.proxy.hold(helperOpens, () => {
        written = source.sql(`UPDATE ${outside}.top SET id = 1`).then(() => (isDone = true));
        source.proxy.hold(preparing('SELECT'), () => written);
        return until('the write', async () => isDone || (await waitingWriters()) > 0);
      });
      const seen = record();
      expect(await valuesIn(await run.finish(), db, 't')).toEqual([0]);
      // The user may not read the parent, so on MariaDB the lock is not trusted.
      expect([seen.readers('t'), isDone]).toEqual([isMariadb ? 1 : 4, true]);
    });

    test.each([
      ['outside the run', false],
      ['in it', true],
    ])('leaves one instant when SET NULL sets off ON UPDATE CASCADE by way of a table %s', async (_, isSelected) => {
      const db = await source.database(`CREATE TABLE top (id INT PRIMARY KEY); INSERT INTO top VALUES (0);
        CREATE TABLE p (id INT PRIMARY KEY, n INT UNIQUE, FOREIGN KEY (n) REFERENCES top (id) ON DELETE SET NULL);
        INSERT INTO p VALUES (1, 0); ${filled('t', 'PRIMARY KEY (id), FOREIGN KEY (n) REFERENCES p (n) ON UPDATE CASCADE')}`);
      const tables = [`${db}.t`, ...(isSelected ? [`${db}.p`] : [])];
      const run = await copiedRun({ ...(await locking(db)), tables, ranges: 8 });
      let [written, isDone] = [undefined, false];
      source.proxy.hold(helperOpens, () => {
        written = source.sql(`DELETE FROM ${db}.top`).then(() => (isDone = true));
        return until('the write', async () => isDone || (await waitingWriters()) > 0);
      });
      const seen = record();
      expect(await valuesIn(await run.finish(), db, 't')).toEqual([0]);
      await written;
      expect(seen.readers('t')).toBe(isMariadb && !isSelected ? 1 : 4);
    });

    test('makes a seal wide under writers in MIXED format, and a refresh does not inherit it', async () => {
      const db = await source.database(
        partitioned('t') + filled('u', 'PRIMARY KEY (id)') + filled('a', '', 'ENGINE = MyISAM'),
      );
      const [writer, to] = [await connection(), tempDir()];
      const run = await copiedRun({ tables: [db], to, ...small, lock: true });
      await writer.query(`USE ${db}; SET binlog_format = MIXED`);
      const write = () => writer.query('BEGIN; UPDATE t SET n = n + 1; UPDATE u SET n = n + 1; COMMIT');
      await write();
      let isOn = true;
      const writing = (async () => {
        while (isOn) await write();
      })();
      const seen = record();
      const result = await run.finish().finally(() => (isOn = false));
      await writing;
      expect(await valuesIn(result, db, 't', 'u')).toHaveLength(1);
      expect(seen.readers('t')).toBeGreaterThan(1);

      const locks = seen.matching(/LOCK TABLES `/).length;
      await source.expectSame(await takeRefresh({ destination: to }), db);
      expect(seen.matching(/LOCK TABLES `/)).toHaveLength(locks);
      await takeRefresh({ destination: to, lock: true });
      // The MyISAM table takes one lock. MySQL needs another on the unchanged tables, to make the position exact.
      expect(seen.matching(/LOCK TABLES `/)).toHaveLength(locks + (isMariadb ? 1 : 2));
    });

    if (isMariadb) {
      test('is not trusted while an XA transaction that has lost its client is prepared', async () => {
        const db = await source.database(partitioned('t'));
        const run = await copiedRun(await locking(db));
        await source.sql(`XA START 'l'; UPDATE ${db}.t SET n = 1; XA END 'l'; XA PREPARE 'l'`);
        source.proxy.hold(helperOpens, () => source.sql("XA COMMIT 'l'"));
        const result = await run.finish();
        expect([await valuesIn(result, db, 't'), result.notes]).toEqual([[0], expect.arrayContaining([onOne])]);
      });
    }

    test('is given up within 3 s behind an open transaction, and one that is lost fails the attempt', async () => {
      const db = await source.database(partitioned('a') + partitioned('t'));
      const [run, blocker] = [await copiedRun(await locking(db)), await connection()];
      await blocker.query(`BEGIN; UPDATE ${db}.t SET n = 1`);
      const failure = run.seal().catch((error) => error);
      await until('the lock to wait', waitingWriters);
      await source.sql(`SET lock_wait_timeout = 3; UPDATE ${db}.a SET n = 1`);
      expect(await failure).toMatchObject({
        kind: 'transient',
        message: expect.stringContaining('not free within 2 s'),
      });
      await blocker.query('COMMIT');

      source.proxy.hold(helperOpens, async () => {
        const { username } = new URL(process.env.RANGESNAP_SOURCE_READER);
        const ids = await source.sql(
          `SELECT ID FROM information_schema.PROCESSLIST WHERE USER = '${username}' ORDER BY ID`,
        );
        // It connects after the four views.
        await source.sql(`KILL ${ids[4]}; UPDATE ${db}.t SET n = 2`);
      });
      await expect(run.seal()).rejects.toMatchObject({ kind: 'transient' });
      await source.expectSame(await run.finish(), db);
    });

    test('deadlocks with a transaction that writes its tables in another order, and the run is still exact', async () => {
      const db = await source.database(partitioned('a') + partitioned('t'));
      const [run, writer] = [await copiedRun(await locking(db)), await connection()];
      // On a slow machine the seal may give up its locks before the second write, so the scene can be played again.
      await until('the deadlock', async () => {
        await writer.query(`BEGIN; UPDATE ${db}.t SET n = 1`);
        let hasEnded = false;
        const sealing = Promise.allSettled([run.seal()]).then(() => (hasEnded = true));
        await until('the lock to wait', async () => hasEnded || (await waitingWriters()) > 0);
        const { code } = await writer.query(`UPDATE ${db}.a SET n = 1`).catch((error) => error);
        await writer.query('ROLLBACK');
        await sealing;
        return code === 'ER_LOCK_DEADLOCK';
      });
      expect(await valuesIn(await run.finish(), db, 'a', 't')).toEqual([0]);
    });

    test('on a table with no view outlasts its waiting writers, but gives way to an ALTER', async () => {
      const db = await source.database(mixed());
      const [run, seen] = [await copiedRun(await locking(db)), record()];
      let altered;
      const alter = () => (altered = source.sql(`SET lock_wait_timeout = 3; ALTER TABLE ${db}.a ADD c INT`));
      source.proxy.hold(readOfA, () => alter().catch(() => {}));
      await expect(run.seal()).rejects.toThrow('gave way');
      await altered;

      let written;
      source.proxy.hold(/UTC_TIMESTAMP/, () => {
        written = source.sql(`UPDATE ${db}.a SET n = 1`);
        return until('the write to wait', waitingWriters);
      });
      source.proxy.hold(readOfA, () => {
        const probes = seen.matching(/PREPARE touch/).length;
        return until('two more probes', () => seen.matching(/PREPARE touch/).length >= probes + 2);
      });
      expect(await valuesIn(await run.finish(), db, 'a')).toEqual([0]);
      await written;
    });

    test('plan says what it would gain and cost; check and a run name its grant', async () => {
      const db = await source.database(mixed());
      const input = await asUser(db);
      const { stdout } = await rangesnap(['plan', db, '--source', 'reader']);
      expect(stdout).toContain(`With --lock, the run would read ${db}.t (`);
      expect(stdout).toMatch(
        new RegExp(`writers to ${db}.a .* would wait for about 1.*Without it, the run is refused`),
      );
      await expect(beginRun(input)).rejects.toThrow(/Without a usable binary log.*\.a \(MyISAM\).*"lock": true/);

      const check = () => rangesnap(['check', db, '--source', 'reader', '--to', tempDir(), '--lock', '--json']);
      const lockLines = async () => (await check()).json.checks.filter(({ name }) => name === 'lock');
      const grant = grantIn((await beginRun({ ...input, lock: true }).catch((error) => error)).message);
      expect(await lockLines()).toMatchObject([{ status: 'failed', message: expect.stringContaining(grant) }]);
      await source.sql(grant);
      expect(await lockLines()).toEqual([]);
      await source.expectSame(await takeSnapshot({ ...input, lock: true }), db);
    });
  });
}

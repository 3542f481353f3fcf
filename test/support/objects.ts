import { expect } from '@jest/globals';
import mysql from 'mysql2/promise';
import { database, sql } from './mysql.ts';
import { unique } from './stack.ts';

const schema = (definer) => `
  CREATE TABLE orders (id INT PRIMARY KEY, total INT, trail VARCHAR(40) DEFAULT '');
  CREATE TABLE log (id INT AUTO_INCREMENT PRIMARY KEY, what VARCHAR(40));
  INSERT INTO orders (id, total) VALUES (1, 10), (2, 25);
  CREATE FUNCTION taxed(n INT) RETURNS INT DETERMINISTIC RETURN n * 2;
  CREATE VIEW z_base AS SELECT id, taxed(total) AS gross, 'é😀' AS mark FROM orders;
  CREATE DEFINER = ${definer} SQL SECURITY INVOKER VIEW m_middle AS SELECT * FROM z_base WHERE gross > 20;
  CREATE VIEW a_top AS SELECT SUM(gross) AS gross FROM m_middle;
  CREATE TRIGGER a_second BEFORE INSERT ON orders FOR EACH ROW SET NEW.trail = CONCAT(NEW.trail, '2');
  CREATE TRIGGER z_first BEFORE INSERT ON orders FOR EACH ROW PRECEDES a_second SET NEW.trail = CONCAT(NEW.trail, '1');
  CREATE TRIGGER noted AFTER INSERT ON orders FOR EACH ROW INSERT INTO log (what) VALUES (NEW.id);
  SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES';
  CREATE PROCEDURE "odd ""one"(IN n INT) BEGIN /* a; comment */ SELECT "id" || '\\' || n FROM orders WHERE id = 1; END;
  SET sql_mode = DEFAULT, time_zone = '+05:30';
  CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01 03:00:00' COMMENT 'ON COMPLETION PRESERVE ENABLE'
    DO DELETE FROM log;
  CREATE EVENT idle ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01 03:00:00' DISABLE DO DO 0`;

const inLatin1 = `CREATE FUNCTION accent() RETURNS VARCHAR(9) CHARSET utf8mb4 DETERMINISTIC RETURN 'é';
  CREATE VIEW accented AS SELECT id, 'é' AS e FROM orders`;

/** A database with views on views and on a function, two triggers on one event, and routines and events under odd settings. */
export async function databaseWithObjects(url) {
  const definer = unique('definer');
  await sql(`CREATE USER ${definer}`, url);
  const db = await database(schema(definer), url);
  const connection = await mysql.createConnection({
    uri: `${url}/${db}`,
    charset: 'latin1',
    multipleStatements: true,
    allowPublicKeyRetrieval: true,
  });
  await connection.query(inLatin1).finally(() => connection.end());
  return { db, definer };
}

/** All that the catalog says of a database's objects, apart from its name, their times, whether events are enabled, and a body's last semicolon. */
export async function catalogOf(url, db) {
  const lists = [
    'TABLE_NAME, VIEW_DEFINITION, DEFINER, SECURITY_TYPE, CHARACTER_SET_CLIENT, COLLATION_CONNECTION FROM VIEWS WHERE TABLE_SCHEMA',
    'TRIGGER_NAME, ACTION_ORDER, ACTION_STATEMENT, SQL_MODE, DEFINER, CHARACTER_SET_CLIENT, DATABASE_COLLATION FROM TRIGGERS WHERE TRIGGER_SCHEMA',
    'ROUTINE_NAME, ROUTINE_DEFINITION, SQL_MODE, DEFINER, CHARACTER_SET_CLIENT, COLLATION_CONNECTION FROM ROUTINES WHERE ROUTINE_SCHEMA',
    'EVENT_NAME, EVENT_DEFINITION, TIME_ZONE, STARTS, EVENT_COMMENT, SQL_MODE, DEFINER FROM EVENTS WHERE EVENT_SCHEMA',
  ];
  const rows = [];
  for (const list of lists)
    rows.push(...(await sql(`USE information_schema; SELECT ${list} = '${db}' ORDER BY 1`, url)));
  return rows.map((row) => row.join('|').replaceAll(db, 'db').replace(';|', '|'));
}

const behaviourOf = (url, db) =>
  Promise.all(
    [
      'SELECT gross FROM a_top',
      'SELECT mark FROM z_base',
      'SELECT accent(), e FROM accented',
      'SELECT * FROM log',
      'SELECT * FROM orders',
    ].map((query) => sql(`USE ${db}; ${query}`, url)),
  );

/** Expects a restore to give the source's definitions and behaviour, and no trigger to fire on its load. */
export async function expectObjectsRestored(source, take) {
  const { url } = source;
  const { db } = await databaseWithObjects(url);
  const snapshot = await take({ tables: [db] });
  expect(snapshot).toMatchObject({ objects: 12, notes: [] });
  const { copy, notes, objects } = await source.restored(snapshot.url, db, { objects: true });
  expect([objects, await catalogOf(url, copy)]).toEqual([12, await catalogOf(url, db)]);

  for (const one of [db, copy]) await sql(`INSERT INTO ${one}.orders (id, total) VALUES (3, 50)`, url);
  const behaviour = await behaviourOf(url, copy);
  expect(behaviour).toEqual(await behaviourOf(url, db));
  expect(behaviour.flat(2)).toEqual(expect.arrayContaining(['150', 'é😀', 'é', '12']));

  const states = () =>
    sql(
      `SELECT EVENT_NAME, STATUS, DEFINER FROM information_schema.EVENTS WHERE EVENT_SCHEMA = '${copy}' ORDER BY 1`,
      url,
    );
  const before = await states();
  expect([before.map(([, status]) => status), notes]).toEqual([
    ['DISABLED', 'DISABLED'],
    [expect.stringContaining('To enable it, run: ALTER')],
  ]);
  await sql(notes[0].split('run: ')[1], url);
  expect(await states()).toEqual([before[0], ['nightly', 'ENABLED', before[1][2]]]);
}

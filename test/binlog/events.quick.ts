import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { beginsTransaction, Cursor, eventTypes, harmlessTypes, rowsKinds } from '../../engine/binlog/events.ts';
import { eventsOfPayload } from '../../engine/binlog/payload.ts';
import { absent, isNull, RowImages } from '../../engine/binlog/row-images.ts';
import { isBegin, readStatement } from '../../engine/binlog/query-event.ts';
import { effectOf } from '../../engine/binlog/statements.ts';
import { readTableMap } from '../../engine/binlog/table-map.ts';
import { typeOf } from '../../engine/columns/types.ts';

// A real server's log of events.sql. What is expected here comes from that SQL.

const log = readFileSync(new URL('events.binlog', import.meta.url));
const [magic, header, checksum, tableIdAndFlags] = [4, 19, 4, 8];
const over = (body, at = 0) => new Cursor(body, at, body.length);

const stored = [];
for (let at = magic; at < log.length;) {
  const end = at + log.readUInt32LE(at + 9);
  stored.push({ type: log[at + 4], body: log.subarray(at + header, end - checksum) });
  at = end;
}
const unpack = (payload) =>
  Array.from(eventsOfPayload(over(payload)), ([type, body]) => ({ type, body: body.take(body.end - body.at) }));
const events = stored.flatMap((event) => (event.type === eventTypes.payload ? unpack(event.body) : event));
const bodiesOf = (wanted, among = events) => among.filter(({ type }) => type === wanted).map(({ body }) => body);

/** Each row event, with the table map before it. */
function rowEvents() {
  let map;
  return events.flatMap(({ type, body }) => {
    if (type === eventTypes.tableMap) map = readTableMap(over(body, tableIdAndFlags));
    return rowsKinds.has(type) ? { ...map, kind: rowsKinds.get(type), body } : [];
  });
}
const eventsOf = (name) => rowEvents().filter(({ table }) => table === name);

const loggedAs = (type) => typeOf({ type, charset: /char|enum/.test(type) ? 'utf8mb4' : undefined }).logged;

/** The rows of an event. A value is '-' if the image leaves it out, and '?' if it is given no type. */
function rowsIn({ columns, kind, body }, types) {
  const images = new RowImages(columns);
  const rows = [];
  images.forEach(kind, over(body, tableIdAndFlags), (data) => {
    const valuesOf = (image) =>
      types.map((type, ordinal) => {
        if (image.starts[ordinal] === absent) return '-';
        if (image.starts[ordinal] === isNull) return null;
        return type ? image.textOf(data, ordinal, loggedAs(type).read) : '?';
      });
    rows.push({
      ...(kind.change !== 'insert' && { before: valuesOf(images.before) }),
      ...(kind.change !== 'delete' && { after: valuesOf(images.after) }),
      ...(kind.change === 'update' && {
        changed: [...types.keys()].filter((ordinal) => images.hasChanged(data, ordinal)),
      }),
    });
  });
  return rows;
}
const rowsOf = (table, types) => eventsOf(table).flatMap((event) => rowsIn(event, types));
const hex = (text) => Buffer.from(text).toString('hex').toUpperCase();

const values = {
  numbers: [
    ['tinyint', '-128', '127'],
    ['smallint unsigned', '65535', '0'],
    ['mediumint', '-8388608', '8388607'],
    ['int unsigned', '4294967295', '0'],
    ['bigint', '-9223372036854775808', '9223372036854775807'],
    ['bigint unsigned', '18446744073709551615', '0'],
    ['decimal(5,2)', '-999.99', '0.05'],
    ['decimal(30,10)', '-12345678901234567890.0123456789', '1000000000.5000000000'],
    ['float', '-1.5', '0.25'],
    ['double', '1e+300', '0'],
    ['bit(12)', '4095', '256'],
    ['year', '2155', '0000'],
  ],
  times: [
    ['date', '9999-12-31', '0000-00-00'],
    ['datetime', '1000-01-01 23:59:59', '0000-00-00 00:00:00'],
    ['datetime(3)', '2024-02-29 01:02:03.045', '2020-00-00 00:00:00.000'],
    ['timestamp(6)', '2038-01-19 03:14:07.000009', '0000-00-00 00:00:00.000000'],
    ['time', '-838:59:59', '838:59:59'],
    ['time(1)', '-00:00:00.5', '00:00:01.1'],
    ['time(6)', '12:34:56.000789', '-01:00:00.000001'],
  ],
  strings: [
    ['char(3)', 'C3A9'],
    ['char(100)', hex('wide')],
    ['varchar(10)', ''],
    ['varchar(300)', '7A'.repeat(300)],
    ['binary(4)', '01000000'],
    ['mediumblob', '00FF'],
    ["enum('x','y')", '2'],
    // A SET and a POINT are no keys, but what follows them must be found.
    [undefined, '?'],
    [undefined, '?'],
    ['int', '7'],
  ],
};

test.each(Object.keys(values))('the table map and the values of %s are read', (table) => {
  const types = values[table].map(([type]) => type);
  const [{ database, columns }] = eventsOf(table);
  expect([database, columns.length]).toEqual(['shop', types.length]);
  types.forEach((type, ordinal) => type && expect(loggedAs(type).codes).toContain(columns[ordinal].code));
  const rows = rowsOf(table, types);
  expect(types.map((type, ordinal) => [type, ...rows.map(({ after }) => after[ordinal])])).toEqual(values[table]);
});

test("MariaDB's own types are spelled so that it can cast them, with the zeros that the log drops", () => {
  const read = (type, bytes) => loggedAs(type).read(Buffer.from(bytes, 'hex'), 0, bytes.length / 2);
  expect(read('inet4', '0a0001')).toBe('10.0.1.0');
  expect(read('inet6', '20010db8')).toBe('2001:0DB8:0000:0000:0000:0000:0000:0000');
  expect(read('uuid', '12')).toBe('12'.padEnd(32, '0'));
});

const plain = ['int', 'varchar(10)', 'int'];

test('full images hold every column, and tell which changed', () => {
  expect(rowsOf('whole', plain)).toEqual([
    { after: ['1', hex('a'), null] },
    { after: ['2', null, '20'] },
    { before: ['1', hex('a'), null], after: ['1', hex('b'), null], changed: [1] },
    { before: ['2', null, '20'], after: ['3', null, null], changed: [0, 2] },
    { before: ['1', hex('b'), null] },
  ]);
});

test('minimal images hold the key before, and what was set after', () => {
  expect(rowsOf('minimal', plain)).toEqual([
    { after: ['1', '-', '10'] },
    { before: ['1', '-', '-'], after: ['-', '-', '11'], changed: [2] },
    { before: ['1', '-', '-'] },
  ]);
});

test('the difference of a JSON value is stepped over', () => {
  const [, update] = eventsOf('partial');
  expect(update.kind.isPartial).toBe(true);
  expect(rowsIn(update, ['int', undefined, 'int'])).toEqual([
    { before: ['1', '?', '10'], after: ['1', '?', '11'], changed: [1, 2] },
    { before: ['2', '?', '20'], after: ['2', '?', '21'], changed: [1, 2] },
  ]);
});

test('compressed transactions give up all their rows', () => {
  expect(bodiesOf(eventTypes.payload, stored)).toHaveLength(2);
  const inserted = Array.from({ length: 100 }, (_, nth) => [`${nth + 1}`, hex('same'), `${2 * nth + 2}`]);
  expect(rowsOf('packed', plain)).toEqual([
    ...inserted.map((after) => ({ after })),
    ...inserted.map((before) => ({ before, after: before.with(2, '0'), changed: [2] })),
  ]);
});

test('statements come with their database, their escapes, and their text unless its character set hides it', () => {
  const queries = bodiesOf(eventTypes.query);
  expect(queries.filter((body) => isBegin(over(body)))).toHaveLength(14);
  const statements = queries
    .filter((body) => !isBegin(over(body)))
    .map((body) => readStatement(over(body), eventTypes.query));
  expect(statements.map(({ opened }) => opened)).toEqual([['shop'], ['shop'], ['shop'], undefined]);
  expect(statements).toMatchObject([
    { database: 'shop', text: 'ALTER TABLE packed ADD filler TEXT', backslashEscapes: true },
    { database: 'shop', text: "ALTER TABLE whole COMMENT 'é\\'", backslashEscapes: false },
    { database: 'shop', text: undefined, backslashEscapes: true },
    { database: 'shop', text: 'TRUNCATE shop.minimal', backslashEscapes: true },
  ]);
  const names = (table) => ({ kind: 'names', names: [{ database: 'shop', table }] });
  expect(statements.map(effectOf)).toEqual([names('packed'), names('whole'), { kind: 'anything' }, names('minimal')]);
});

test('each transaction has a beginning, and every other event is known to be harmless', () => {
  expect(events.filter(({ type }) => beginsTransaction(type))).toHaveLength(14 + 4);
  const others = events.filter(({ type }) => !harmlessTypes.has(type) && !rowsKinds.has(type));
  expect(new Set(others.map(({ type }) => type))).toEqual(new Set([eventTypes.query, eventTypes.tableMap]));
});

/** The body cut to each shorter length. */
const cuts = (body) => Array.from({ length: body.length }, (_, nth) => body.subarray(0, nth));
function attempt(read) {
  try {
    return read();
  } catch {
    return 'threw';
  }
}

test('a row event that is cut within a row throws', () => {
  for (const event of rowEvents().filter(({ table }) => table !== 'packed')) {
    const counts = cuts(event.body).map((body) => attempt(() => rowsIn({ ...event, body }, []).length));
    // A cut between two rows leaves a sound event, which only its checksum tells from the whole.
    expect(counts.filter((count) => count !== 'threw')).toEqual([...rowsIn(event, []).keys()].slice(1));
  }
});

test('a row event under the map of another table throws', () => {
  expect(() => rowsIn({ ...eventsOf('whole')[0], columns: eventsOf('times')[0].columns }, [])).toThrow(RangeError);
});

test('a table map that is cut throws, unless all that it says of the columns is left', () => {
  for (const body of bodiesOf(eventTypes.tableMap)) {
    const read = (bytes) => JSON.stringify(readTableMap(over(bytes, tableIdAndFlags)));
    expect(new Set(cuts(body).map((bytes) => attempt(() => read(bytes))))).toEqual(new Set(['threw', read(body)]));
  }
});

test('a compressed transaction that is cut within its fields or its frame throws', () => {
  const [body] = bodiesOf(eventTypes.payload, stored);
  const frame = body.indexOf('28b52ffd', 0, 'hex');
  const within = cuts(body).filter(({ length }) => length !== frame);
  expect(new Set(within.map((bytes) => attempt(() => unpack(bytes))))).toEqual(new Set(['threw']));
});

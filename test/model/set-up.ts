import { agree, assigning, drawRow, drawValue, finding, into, pointingAt } from './rows.ts';
import { nameOf, namesOf } from './schema.ts';
import { literal } from './values.ts';

export const constraintSql = ({ name, columns, parent, target, onDelete, onUpdate }) =>
  `CONSTRAINT ${name} FOREIGN KEY (${namesOf(columns)}) REFERENCES ${nameOf(parent)} (${namesOf(target)}) ` +
  `ON DELETE ${onDelete} ON UPDATE ${onUpdate}`;

function createTable(chance, table, sample) {
  // A minimal image of an insert leaves out a column that takes its default.
  const column = ({ name, type, isRequired }) =>
    `${name} ${type.sql}${isRequired ? ' NOT NULL' : ''}` +
    (sample[name] === null ? '' : ` DEFAULT ${literal(type, sample[name])}`);
  const lines = [
    ...table.columns.map(column),
    ...table.indexes.map(({ kind, columns }) => `${kind} (${namesOf(columns)})`),
    ...table.foreignKeys.map(({ columns }) => `KEY (${namesOf(columns)})`),
    ...table.foreignKeys.map(constraintSql),
  ];
  const by = chance.pick(table.key ?? table.columns).name;
  const partitions = table.isPartitioned ? ` PARTITION BY KEY (${by}) PARTITIONS 3` : '';
  return `CREATE TABLE ${nameOf(table)} (${lines.join(', ')}) ENGINE = ${table.engine}${partitions}`;
}

function drawRows(chance, tables) {
  const rows = new Map(tables.map((table) => [table, []]));
  for (const [table, own] of rows) {
    const uniques = table.indexes.filter(({ kind }) => kind !== 'KEY');
    for (let tries = 36 + chance.below(24); tries > 0; tries--) {
      const row = drawRow(chance, table, (parent) => rows.get(parent));
      if (!own.some((other) => uniques.some(({ columns }) => agree(row, columns, other)))) own.push(row);
    }
  }
  return rows;
}

/** Triggers, a view and a function, by which a write reaches a table that it does not name. */
function drawDoors(chance, profile, { tables, home, elsewhere }) {
  const [statements, doors] = [[], []];
  const selected = tables.filter(({ isSelected }) => isSelected);
  const writeTo = (table, value) => {
    const [name, plain] = [nameOf(table), table.plain.name];
    const start = chance.pick([`DELETE FROM ${name}`, `UPDATE ${name} SET ${plain} = ${plain} + 1`]);
    return `${start} WHERE ${plain} = ${value}`;
  };
  const noise = tables.find(({ name }) => name === 'noise');
  const sources = [...(profile.triggers ? [chance.pick(tables)] : []), ...(noise && chance.odds(0.4) ? [noise] : [])];
  for (const [nth, table] of sources.entries()) {
    const other = chance.pick(selected.filter((one) => one !== table));
    const [event, row] = chance.pick([
      ['INSERT', 'NEW'],
      ['UPDATE', 'NEW'],
      ['DELETE', 'OLD'],
    ]);
    const head = `CREATE TRIGGER ${table.database}.after${nth} AFTER ${event} ON ${nameOf(table)} FOR EACH ROW`;
    if (other) statements.push(`${head} ${writeTo(other, `${row}.${table.plain.name}`)}`);
  }
  if (profile.triggers) {
    const table = chance.pick(tables);
    const column = chance.pick(table.columns);
    const value = `IF(NEW.${table.plain.name} % 2, ${literal(column.type, drawValue(chance, column))}, NEW.${column.name})`;
    const head = `CREATE TRIGGER ${table.database}.before0 BEFORE UPDATE ON ${nameOf(table)} FOR EACH ROW`;
    statements.push(`${head} SET NEW.${column.name} = ${value}`);
  }
  if (profile.triggers || (noise && chance.odds(0.6))) {
    const database = noise ? elsewhere : chance.pick([home, elsewhere]);
    const [viewed, called] = [chance.pick(selected), chance.pick(selected)];
    statements.push(
      `CREATE VIEW ${database}.window0 AS SELECT ${viewed.plain.name} AS n FROM ${nameOf(viewed)}`,
      `CREATE FUNCTION ${database}.touch0(v INT) RETURNS INT DETERMINISTIC BEGIN ${writeTo(called, 'v')}; RETURN v; END`,
    );
    doors.push(
      { table: viewed, sql: (value) => `UPDATE ${database}.window0 SET n = n + 1 WHERE n = ${value}` },
      { table: viewed, sql: (value) => `DELETE FROM ${database}.window0 WHERE n = ${value}` },
      { table: called, sql: (value) => `${chance.pick(['SELECT', 'DO'])} ${database}.touch0(${value})` },
    );
  }
  return { statements, doors };
}

/** The statements that make a schema and its first rows, the databases that they make, and the doors among them. */
export function drawSetUp(chance, profile, schema) {
  const { tables, foreignKeys, home, elsewhere } = schema;
  const rows = drawRows(chance, tables);
  const anyRow = (table) => drawRow(chance, table, (parent) => rows.get(parent));
  const backwards = foreignKeys.filter(({ table, parent }) => tables.indexOf(parent) > tables.indexOf(table));
  const closeCycle = ({ table, parent, ...foreignKey }) =>
    rows.get(table).flatMap((row) => {
      const parentRow = chance.odds(0.3) && chance.pick(rows.get(parent));
      const values = parentRow && assigning(table, pointingAt(chance, foreignKey, parentRow));
      return values ? `UPDATE IGNORE ${nameOf(table)} SET ${values} WHERE ${finding(table, row)}` : [];
    });
  const orphan = (table) => `DELETE FROM ${nameOf(table)} WHERE ${table.plain.name} % 8 = 0`;
  const { statements, doors } = drawDoors(chance, profile, schema);
  const used = [home, ...tables.map(({ database }) => database), ...(doors.length > 0 ? [elsewhere] : [])];
  const databases = [...new Set(used)];
  return {
    databases,
    doors,
    statements: [
      ...databases.map((name) => `CREATE DATABASE ${name}`),
      `USE ${home}`,
      'SET foreign_key_checks = 0',
      ...tables.map((table) => createTable(chance, table, anyRow(table))),
      'SET foreign_key_checks = 1',
      ...tables.map((table) => `INSERT IGNORE ${into(table, rows.get(table))}`),
      ...backwards.flatMap(closeCycle),
      ...(profile.orphans ? ['SET foreign_key_checks = 0', ...tables.map(orphan), 'SET foreign_key_checks = 1'] : []),
      ...statements,
      // Without it the planner would often see an empty table, and make one range.
      `ANALYZE TABLE ${tables.map(nameOf).join(', ')}`,
    ],
  };
}

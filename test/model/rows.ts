import { nameOf, namesOf } from './schema.ts';
import { folded, literal, nthValue, respelled } from './values.ts';

export const agree = (row, columns, other, otherColumns = columns) =>
  columns.every(({ name }, nth) => row[name] !== null && folded(row[name]) === folded(other[otherColumns[nth].name]));

export const drawValue = (chance, { type, domain }) => nthValue(type, chance.below(domain));

/** What makes a row the child of this one, now and then in another spelling. */
export const pointingAt = (chance, { columns, target }, parentRow) =>
  Object.fromEntries(
    columns.map(({ name, type }, nth) => {
      const value = parentRow[target[nth].name];
      return [name, chance.odds(0.25) ? respelled(chance, type, value) : value];
    }),
  );

/** A row that the server will probably take. `rowsOf` gives a table's rows. */
export function drawRow(chance, table, rowsOf) {
  const [row, fixed] = [{}, new Set()];
  const linked = new Set(table.foreignKeys.flatMap(({ columns }) => columns));
  for (const column of table.columns) {
    row[column.name] = linked.has(column) && !column.isRequired ? null : drawValue(chance, column);
  }
  for (const foreignKey of table.foreignKeys) {
    const { columns, parent, target } = foreignKey;
    const fits = (other) => columns.every((one, nth) => !fixed.has(one) || agree(row, [one], other, [target[nth]]));
    const parentRow = chance.pick(rowsOf(parent).filter(fits));
    if (!parentRow || chance.odds(parent === table ? 0.3 : 0.05)) continue;
    Object.assign(row, pointingAt(chance, foreignKey, parentRow));
    for (const column of columns) fixed.add(column);
  }
  return row;
}

export const tuple = (columns, row) => `(${columns.map(({ name, type }) => literal(type, row[name])).join(', ')})`;

export const into = (table, rows, columns = table.columns, name = nameOf(table)) =>
  `INTO ${name} (${namesOf(columns)}) VALUES ${rows.map((row) => tuple(columns, row)).join(', ')}`;

export const assigning = (table, values) =>
  table.columns
    .flatMap(({ name, type }) => (name in values ? `${name} = ${literal(type, values[name])}` : []))
    .join(', ');

export const finding = (table, row) =>
  (table.key ?? table.columns).map(({ name, type }) => `${name} <=> ${literal(type, row[name])}`).join(' AND ');

import { agree, assigning, drawRow, drawValue, finding, into, pointingAt } from './rows.ts';
import { addColumn, drawActions, nameOf } from './schema.ts';
import { constraintSql } from './set-up.ts';
import { plainInteger, respelled } from './values.ts';

/** Draws single changes, each of a statement or two. Most are to a relative of the row that was changed last. */
export function drawWrites(chance, profile, { tables, foreignKeys }, doors, rowsOf) {
  const { pick, odds } = chance;
  const anyRow = (table) => pick(rowsOf(table)) ?? drawRow(chance, table, rowsOf);
  let last;

  function relativesOf({ table, row }) {
    const among = (other, isRelated) => rowsOf(other).flatMap((row) => (isRelated(row) ? { table: other, row } : []));
    return foreignKeys.flatMap(({ table: child, columns, parent, target }) => [
      ...(child === table ? among(parent, (other) => agree(row, columns, other, target)) : []),
      ...(parent === table ? among(child, (other) => agree(other, columns, row, target)) : []),
    ]);
  }

  function nextRow() {
    const table = pick(tables);
    let found = last && odds(0.6) ? last : { table, row: anyRow(table) };
    for (let steps = chance.below(4); steps > 0; steps--) found = pick(relativesOf(found)) ?? found;
    return found;
  }

  function change({ table, row }) {
    const name = nameOf(table);
    const becomes = (values) => (last = { table, row: { ...row, ...values } }).row;
    const update = (values, which = row) => {
      becomes(values);
      return `UPDATE ${name} SET ${assigning(table, values)} WHERE ${finding(table, which)}`;
    };
    const remove = () => `DELETE FROM ${name} WHERE ${finding(table, becomes({}))}`;
    const valuesOf = (columns, from) => Object.fromEntries(columns.map(({ name }) => [name, from[name]]));
    const fresh = drawRow(chance, table, rowsOf);
    const target = pick(table.targets) ?? table.columns;
    const sameKey = { ...fresh, ...valuesOf(target, row) };
    const column = odds(0.7) ? target.at(-1) : pick(target);
    const moved = { [column.name]: drawValue(chance, column) };
    const foreignKey = pick(table.foreignKeys);
    const toChild = pick(foreignKeys.filter(({ parent }) => parent === table));
    const plain = table.plain.name;
    const some = `${plain} BETWEEN ${row[plain]} AND ${row[plain] + 3}`;
    const given = table.columns.filter((one) => one === table.plain || !profile.minimalImages || odds(0.8));

    const adopt = () => {
      const child = toChild.table;
      const values = pointingAt(chance, toChild, row);
      const isNew = odds(0.5);
      const other = isNew ? drawRow(chance, child, rowsOf) : anyRow(child);
      last = { table: child, row: { ...other, ...values } };
      if (isNew) return [`INSERT ${into(child, [last.row])}`];
      return [`UPDATE ${nameOf(child)} SET ${assigning(child, values)} WHERE ${finding(child, other)}`];
    };
    const replaceUnderDefaultKey = () => {
      const others = table.columns.filter((one) => one !== table.key.at(-1));
      return [`REPLACE ${into(table, [becomes({ ...fresh, ...valuesOf(table.targets[1], row) })], others)}`];
    };
    return chance.weighted([
      [2, () => [`INSERT ${into(table, [becomes(fresh)], given)}`]],
      [2, () => [update(valuesOf([table.plain], fresh))]],
      [4, () => [update(moved)]],
      [
        column.type.kind === 'text' ? 2 : 0,
        () => [update({ [column.name]: respelled(chance, column.type, row[column.name]) })],
      ],
      // Another row takes over the value that this one gives up.
      [1, () => [update(moved), update(valuesOf(target, row), anyRow(table))]],
      [foreignKey ? 4 : 0, () => [update(valuesOf(foreignKey.columns, fresh))]],
      [toChild ? 3 : 0, adopt],
      [5, () => [remove()]],
      [2, () => [remove(), `INSERT ${into(table, [becomes(sameKey)])}`]],
      [1, () => [`REPLACE ${into(table, [becomes(sameKey)], given)}`]],
      [profile.replaces && table.key && table.targets.length > 1 ? 12 : 0, replaceUnderDefaultKey],
      [1, () => [`INSERT ${into(table, [sameKey])} ON DUPLICATE KEY UPDATE ${assigning(table, moved)}`]],
      [1, () => [pick([`DELETE FROM ${name}`, `UPDATE ${name} SET ${plain} = ${plain} + 1`]) + ` WHERE ${some}`]],
    ])();
  }

  const throughDoor = () => ((door) => [door.sql(anyRow(door.table)[door.table.plain.name])])(pick(doors));
  const noise = tables.find(({ name }) => name === 'noise');

  function redefine() {
    const [table, foreignKey] = [pick(tables), pick(foreignKeys)];
    const name = nameOf(table);
    const unchecked = (...statements) => ['SET foreign_key_checks = 0', ...statements, 'SET foreign_key_checks = 1'];
    const refill = rowsOf(table).filter(() => odds(0.8));
    const truncate = () =>
      unchecked(`TRUNCATE ${name}`, ...(refill.length > 0 ? [`INSERT IGNORE ${into(table, refill)}`] : []));
    // Any other would rightly stop a run with exclusions.
    if (profile.excludedColumn || profile.outside) return odds(0.5) ? truncate() : changeActions();

    function changeActions() {
      Object.assign(foreignKey, drawActions(chance, foreignKey));
      const alter = `ALTER TABLE ${nameOf(foreignKey.table)}`;
      return unchecked(`${alter} DROP FOREIGN KEY ${foreignKey.name}`, `${alter} ADD ${constraintSql(foreignKey)}`);
    }
    const widen = () => [`ALTER TABLE ${name} ADD ${addColumn(table, plainInteger).name} INT DEFAULT 7 FIRST`];
    const underOtherName = () => [
      `RENAME TABLE ${name} TO ${name}_away`,
      `DELETE FROM ${name}_away WHERE ${finding(table, anyRow(table))}`,
      `RENAME TABLE ${name}_away TO ${name}`,
    ];
    const emptyPartition = () => [`ALTER TABLE ${name} TRUNCATE PARTITION p1`];
    return pick([truncate, changeActions, widen, underOtherName, ...(table.isPartitioned ? [emptyPartition] : [])])();
  }

  return {
    any: () => (doors.length > 0 && odds(0.15) ? throughDoor() : change(nextRow())),
    /** Names no table of the snapshot. */
    elsewhere: () => (doors.length > 0 && odds(0.4) ? throughDoor() : change({ table: noise, row: anyRow(noise) })),
    redefine,
  };
}

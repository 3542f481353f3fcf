import { drawTypes, plainInteger } from './values.ts';

/** How many values a key's column has. A table begins with rows for about half of them. */
export const domain = 64;

export function addColumn(table, type, more = {}) {
  const column = { name: `${table.name}_${'abcdefghijklmnopqrstuvwxyz'[table.columns.length]}`, type, domain, ...more };
  table.columns.push(column);
  return column;
}

/** SET NULL needs columns that may be NULL. */
export function drawActions(chance, { columns, target, isMariadb }) {
  const mayBeNull = columns.every(({ isRequired }) => !isRequired);
  const action = (cascades) =>
    chance.weighted([
      [cascades, 'CASCADE'],
      [mayBeNull ? 3 : 0, 'SET NULL'],
      [1, 'RESTRICT'],
    ]);
  // MariaDB refuses a key that could cascade a NULL into a NOT NULL column.
  const isRefused = isMariadb && columns.some(({ isRequired }, nth) => isRequired && !target[nth].isRequired);
  return { onDelete: action(9), onUpdate: action(isRefused ? 0 : 6) };
}

/**
 * A few tables, mostly in one chain of foreign keys. A table's `targets` are the lists of columns that a foreign key may
 * reference, and its `plain` column is in no index.
 */
export function drawSchema(chance, profile, { prefix, isMariadb }) {
  const { odds, pick, below } = chance;
  const [home, second, elsewhere] = ['home', 'second', 'elsewhere'].map((name) => `${prefix}_${name}`);
  const types = drawTypes(chance, profile, isMariadb);
  const tables = [];

  function addTable(name, more = {}) {
    const database = profile.twoDatabases && odds(0.4) ? second : home;
    const table = { name, database, isSelected: true, engine: 'InnoDB', columns: [], indexes: [], foreignKeys: [] };
    Object.assign(table, { targets: [], ...more }).plain = addColumn(table, plainInteger);
    tables.push(table);
    return table;
  }

  function addTarget(table, kind, columns) {
    if (kind) table.indexes.push({ kind, columns });
    table.targets.push(columns);
  }

  function addKey(table, inherited = []) {
    const group = inherited.length === 0 && (profile.compositeKeys || profile.overlaps) && odds(0.7);
    const leading = group ? [addColumn(table, types[0], { domain: 3 })] : inherited;
    const isShared = inherited.length > 0 && (inherited.length > 2 || odds(0.3));
    const columns = isShared ? leading : [...leading, addColumn(table, pick(types))];
    for (const column of columns) column.isRequired = true;
    table.key = columns;
    addTarget(table, odds(0.9) || table.isPartitioned ? 'PRIMARY KEY' : 'UNIQUE', columns);
  }

  function addForeignKey(table, parent) {
    const others = parent.targets.slice(1);
    const target = others.length > 0 && odds(0.7) ? pick(others) : parent.targets[0];
    const shareable = [...table.foreignKeys.flatMap(({ columns }) => columns), ...(table.key?.slice(0, -1) ?? [])];
    const shared = profile.overlaps && shareable.find(({ type }) => type === target[0].type);
    const columns = target.map(({ type, domain }, nth) => (nth === 0 && shared) || addColumn(table, type, { domain }));
    const foreignKey = {
      name: `${table.name}_fk${table.foreignKeys.length}`,
      table,
      columns,
      parent,
      target,
      isMariadb,
    };
    table.foreignKeys.push(foreignKey);
    return foreignKey;
  }

  const length = pick([2, 3, 3, 3, 4, 4, 4, 5]);
  const keyless = profile.keyless ? below(length) : -1;
  for (let nth = 0; nth < length; nth++) {
    const earlier = [...tables];
    const table = addTable(`t${nth}`);
    const first = nth > 0 && addForeignKey(table, odds(0.85) ? earlier.at(-1) : pick(earlier));
    if (nth === keyless) addTarget(table, pick(['UNIQUE', 'KEY']), [addColumn(table, pick(types))]);
    else addKey(table, first && profile.keyedByParent && odds(0.6) ? first.columns : []);
    if (first && (profile.diamonds || profile.overlaps) && odds(0.6)) addForeignKey(table, pick(earlier));
    if (profile.uniqueTargets && odds(0.7)) addTarget(table, 'UNIQUE', [addColumn(table, pick(types))]);
    if (profile.nonUniqueTargets && odds(0.7)) {
      if (table.key?.length > 1 && odds(0.3)) addTarget(table, undefined, table.key.slice(0, -1));
      else addTarget(table, 'KEY', [addColumn(table, pick(types), { domain: 24 })]);
    }
    if (first && profile.foreignTargets && odds(0.8)) {
      const own = table.key?.filter((column) => !first.columns.includes(column)).slice(-1) ?? [];
      if (odds(0.5) && first.columns.length < 3) addTarget(table, 'UNIQUE', [...first.columns, ...own]);
      else addTarget(table, pick(['UNIQUE', 'KEY']), first.columns);
    }
  }
  const chain = [...tables];
  if (profile.selfReference) ((table) => addForeignKey(table, table))(pick(chain));
  if (profile.cycle) addForeignKey(chain[0], pick(chain.slice(1)));
  const foreignKeys = chain.flatMap((table) => table.foreignKeys);
  for (const foreignKey of foreignKeys) Object.assign(foreignKey, drawActions(chance, foreignKey));
  if (profile.outside) {
    const table = pick(chain.slice(0, -1));
    Object.assign(table, { isSelected: false }, odds(0.5) && { database: elsewhere });
  }
  if (profile.excludedColumn) {
    const columns = foreignKeys.flatMap(({ table, columns }) => (table.isSelected ? columns : []));
    const column = pick(columns.filter(({ isRequired }) => !isRequired));
    if (column) column.isExcluded = true;
  }

  // These can have no foreign keys.
  const addLoner = (name, more) => {
    const table = addTable(name, more);
    if (profile.keyless && odds(0.7)) addColumn(table, pick(types));
    else addKey(table);
  };
  if (profile.partitioned) addLoner('parted', { isPartitioned: true });
  if (profile.viewless) addLoner('viewless', { engine: pick(['MyISAM', 'MEMORY', ...(isMariadb ? ['Aria'] : [])]) });
  if (profile.statementsElsewhere) addLoner('noise', { database: elsewhere, isSelected: false });
  // Where the log is at its plainest: no cascade reaches it.
  if (odds(0.3)) addLoner('lone');

  for (const table of tables) table.columns = chance.shuffled(table.columns);
  return { tables, foreignKeys, home, elsewhere };
}

export const nameOf = ({ database, name }) => `${database}.${name}`;
export const namesOf = (columns) => columns.map(({ name }) => name).join(', ');

/** The fields of a run's input that select the tables. */
export function selectionOf(chance, { tables }) {
  const selected = tables.filter(({ isSelected }) => isSelected);
  const databases = [...new Set(selected.map(({ database }) => database))];
  const exclude = tables.filter((table) => !table.isSelected && databases.includes(table.database)).map(nameOf);
  const excludeColumn = selected.flatMap((table) =>
    table.columns.flatMap(({ name, isExcluded }) => (isExcluded ? `${nameOf(table)}.${name}` : [])),
  );
  const byName = { tables: selected.map(nameOf) };
  return {
    ...(exclude.length === 0 ? { tables: databases } : chance.pick([byName, { tables: databases, exclude }])),
    ...(excludeColumn.length > 0 && { excludeColumn }),
  };
}

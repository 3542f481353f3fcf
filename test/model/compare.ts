import { duck, findTable } from '../support/read-back.ts';
import { nameOf } from './schema.ts';
import { lineSql } from './values.ts';

/** What a snapshot of this state must hold, by table: its columns, and a line for each row. */
export function contentsOf(state, tables) {
  const content = (table) => {
    const { columns, lines } = state.tables[nameOf(table)];
    const isKept = (_, nth) => !columns[nth].isExcluded;
    const kept = lines.map((line) => line.split('|').filter(isKept).join('|'));
    return [nameOf(table), { columns: columns.filter(isKept), lines: kept.sort() }];
  };
  return Object.fromEntries(tables.map(content));
}

/** What DuckDB finds in a snapshot's parts, in the columns of `like`. */
export async function readContents(url, like) {
  const names = Object.keys(like);
  const select = (name, nth) =>
    `SELECT ${nth}, ${lineSql(like[name].columns, 'duckdb')} FROM read_parquet(${findTable(url, ...name.split('.')).glob})`;
  const rows = await duck(names.map(select).join(' UNION ALL '));
  const linesOf = (nth) => rows.flatMap(([table, line]) => (table === nth ? line : [])).sort();
  return Object.fromEntries(names.map((name, nth) => [name, { columns: like[name].columns, lines: linesOf(nth) }]));
}

/** Those of `lines` that `others` lacks, counting repeats. */
function without(lines, others) {
  const left = [...others];
  return lines.filter((line) => !left.includes(line) || !left.splice(left.indexOf(line), 1));
}

/** A line for each row that is wrong. */
export const differences = (found, expected) =>
  Object.entries(expected).flatMap(([name, { columns, lines }]) => {
    const head = `${name} (${columns.map((column) => column.name).join('|')})`;
    return [
      ...without(lines, found[name].lines).map((line) => `${head} lacks ${line}`),
      ...without(found[name].lines, lines).map((line) => `${head} should not have ${line}`),
    ];
  });

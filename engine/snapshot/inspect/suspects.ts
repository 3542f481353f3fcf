import type { TableSchema } from '../../../contract/manifest.ts';
import { quoteName } from '../../../contract/names.ts';
import { quotedPattern } from '../../mysql/create-table.ts';

// Which copied columns of a table may hold the values of excluded ones, judged from definitions alone: the log may be
// unusable, and a base has nothing else. docs/exclusions.md gives the rule.

export interface DefinedColumn {
  name: string;
  /** Its name in lower case, which the server ignores. */
  id: string;
  /** All that follows its name, but for its comment. */
  definition: string;
  isExcluded: boolean;
}

const columnLine = /\n {2}`((?:[^`]|``)+)` (.*?),?(?=\n {2}\S|\n\))/gs;
/** Names and strings are matched whole, so that no word inside one passes for the keyword. */
const commentOrQuoted = new RegExp(`( COMMENT )?(?:${quotedPattern.source})`, 'gs');

/** All of a table's columns in their order, excluded ones too. */
export function definedColumns({ createTable, columns, excludedColumns }: TableSchema): DefinedColumn[] {
  const defined = [...createTable.matchAll(columnLine)].map(([, quoted = '', rest = '']) => {
    const name = quoted.replaceAll('``', '`');
    const definition = rest.replace(commentOrQuoted, (text, keyword?: string) => (keyword ? '' : text));
    return { name, id: name.toLowerCase(), definition, isExcluded: excludedColumns.includes(name) };
  });
  if (defined.length === columns.length + excludedColumns.length) return defined;
  throw new RangeError('The statement does not define the columns that the table has.');
}

/** The copied columns that the server computes from excluded ones, as a generated value or a default, at any remove. */
export function derivedColumns(schema: TableSchema): string[] {
  const columns = definedColumns(schema);
  const tainted = new Set(columns.filter(({ isExcluded }) => isExcluded));
  // The loop also visits the columns that it adds.
  for (const { id } of tainted) {
    for (const column of columns) if (column.definition.toLowerCase().includes(quoteName(id))) tainted.add(column);
  }
  return [...tainted].filter(({ isExcluded }) => !isExcluded).map(({ name }) => name);
}

function kindOf({ definition }: DefinedColumn): 'number' | 'time' | 'anything' {
  if (/^((tiny|small|medium|big)?int|decimal|float|double|bit|year)\b/.test(definition)) return 'number';
  return /^(date|datetime|time|timestamp)\b/.test(definition) ? 'time' : 'anything';
}

/**
 * The copied columns of `now` that may hold what `before` excluded. A rename keeps a column's place, so an old column is
 * beyond doubt if it has as many excluded ones on each side as it had.
 */
export function suspectColumns(before: TableSchema, now: TableSchema): string[] {
  const [old, current] = [definedColumns(before), definedColumns(now)];
  const hiddenKinds = old.filter(({ isExcluded }) => isExcluded).map(kindOf);
  const excludedNow = new Set(now.excludedColumns.map((name) => name.toLowerCase()));
  const excludedIn = (columns: DefinedColumn[]): number =>
    columns.filter(({ id, isExcluded }) => isExcluded || excludedNow.has(id)).length;
  const keepsAll = old.every(({ id }, place) => current[place]?.id === id);

  const isSuspect = (column: DefinedColumn, place: number): boolean => {
    const canHold = kindOf(column) === 'anything' || hiddenKinds.includes(kindOf(column));
    const was = old.findIndex(({ id, isExcluded }) => id === column.id && !isExcluded);
    if (was < 0) return canHold || !keepsAll;
    const isInPlace =
      excludedIn(current.slice(0, place)) >= excludedIn(old.slice(0, was)) &&
      excludedIn(current.slice(place)) >= excludedIn(old.slice(was));
    return !isInPlace && (canHold || column.definition !== old[was]?.definition);
  };
  return current.filter((column, place) => !column.isExcluded && isSuspect(column, place)).map(({ name }) => name);
}

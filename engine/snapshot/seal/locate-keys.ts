import type { Key, TableSchema } from '../../../contract/manifest.ts';
import { zip } from '../../../contract/zip.ts';
import { keyColumnsOf, valueSeparator, type FollowedColumn } from '../../changes/followed-key.ts';
import { equalsAmongOthers } from '../../columns/key-rules.ts';
import type { Session } from '../../mysql/session.ts';
import { quoteText } from '../../mysql/sql.ts';
import { allOf, boundariesOf, TableKey } from '../../mysql/table-key.ts';
import type { TablePlan } from '../../run/receipts.ts';

export interface LocatedKey {
  range: number;
  /** Each column's, in hex. */
  fingerprint: string;
}

/** The longest text of a value in a `keyTable`. */
const longestListed = 2048;

/**
 * Some keys as a table, with each one's place `n`, from 1, and for each column its text and its value. The server takes a third
 * of the time over it that it takes over literals. Undefined for the rarer keys, which need those.
 */
function keyTable(
  columns: FollowedColumn[],
  keys: Key[],
): { sql: string; texts: string[]; values: string[] } | undefined {
  const texts = columns.map((_, index) => `rangesnap_text${index}`);
  const values = zip(columns, texts).flatMap(([{ rule }, text]) => rule.parse?.(text) ?? []);
  const longest = keys.flat().reduce((most, { length }) => Math.max(most, length), 1);
  if (values.length < columns.length || longest > longestListed) return undefined;
  const fields = texts.map((text, index) => `${text} VARBINARY(${longest}) PATH '$[${index}]' ERROR ON ERROR`);
  const shape = `'$[*]' COLUMNS (rangesnap_n FOR ORDINALITY, ${fields.join(', ')})`;
  return { sql: `JSON_TABLE(${quoteText(JSON.stringify(keys))}, ${shape}) rangesnap_keys`, texts, values };
}

/** Asks the server which range each key belongs to. Its row need not exist. */
export class KeyLocator {
  private readonly columns: FollowedColumn[];
  private readonly selectList: string[];

  constructor({ schema, ranges }: TablePlan) {
    this.columns = keyColumnsOf(schema);
    const names = this.columns.map((_, index) => `c${index}`);
    const key = new TableKey(schema);
    // A binary search, spelled out, with the very comparisons that the ranges were read by.
    const search = (first: number, boundaries: Key[]): string => {
      const half = (boundaries.length - 1) >> 1;
      const middle = boundaries[half];
      if (!middle) return String(first);
      const [before, after] = [boundaries.slice(0, half), boundaries.slice(half + 1)];
      return `IF(${key.isBefore(names, middle)}, ${search(first, before)}, ${search(first + half + 1, after)})`;
    };
    const fingerprints = zip(this.columns, names).map(([{ logged }, name]) =>
      'sql' in logged.fingerprint ? logged.fingerprint.sql(name) : '0',
    );
    this.selectList = [search(0, boundariesOf(ranges)), ...fingerprints];
  }

  async locate(session: Session, keys: Key[]): Promise<LocatedKey[]> {
    const answers: (string | null)[][] = [];
    if (this.selectList.some((expression) => expression !== '0')) {
      const sql = `SELECT n, ${this.selectList.join(', ')} FROM (${this.listed(keys)}) k`;
      const located = await session.query(sql);
      if (located.length !== keys.length) throw new RangeError();
      for (const [nth, ...answer] of located) answers[Number(nth)] = answer;
    }
    return keys.map((key, nth) => {
      const [range, ...told] = answers[nth] ?? [];
      const values = zip(this.columns, key).map(([{ logged }, value], index) =>
        'sql' in logged.fingerprint ? told[index] : logged.fingerprint(value),
      );
      return { range: Number(range ?? 0), fingerprint: values.join(valueSeparator) };
    });
  }

  private listed(keys: Key[]): string {
    const named = (values: string[]): string => values.map((value, index) => `${value} c${index}`).join(', ');
    const table = keyTable(this.columns, keys);
    if (table) return `SELECT rangesnap_n - 1 n, ${named(table.values)} FROM ${table.sql}`;
    const literals = (key: Key): string[] => zip(this.columns, key).map(([{ rule }, value]) => rule.literal(value));
    return keys.map((key, nth) => `SELECT ${nth} n, ${named(literals(key))}`).join(' UNION ALL ');
  }
}

const isText = ({ rule }: FollowedColumn): boolean => rule.kind === 'text';

/** What follows FROM for exactly the rows that have these keys. Text that its collation merely finds equal is another key. */
export function rowsWithKeys(schema: TableSchema, keys: Key[]): string {
  const [key, columns] = [new TableKey(schema), keyColumnsOf(schema)];
  // A join would look only in the partition that a row belongs in.
  const table = key.isPartitioned ? undefined : keyTable(columns, keys);
  if (!table) return key.wherever(hasOneOf(columns, keys));
  const equal = zip(columns, zip(table.texts, table.values)).map(
    ([column, [text, value]]) =>
      `${column.quoted} = ${value}` + (isText(column) ? ` AND HEX(${column.quoted}) = ${text}` : ''),
  );
  return `${table.sql} STRAIGHT_JOIN ${key.wherever(allOf(...equal))}`;
}

function hasOneOf(columns: FollowedColumn[], keys: Key[]): string {
  const [column] = columns;
  if (column && columns.length === 1) {
    const among = `${column.quoted} IN (${keys
      .flat()
      .map((value) => column.rule.literal(value))
      .join(', ')})`;
    return isText(column) ? `${among} AND HEX(${column.quoted}) IN ('${keys.join("', '")}')` : among;
  }
  const equals = (column: FollowedColumn, value: string): string =>
    equalsAmongOthers(column.rule, column.quoted, value) +
    (isText(column) ? ` AND HEX(${column.quoted}) = '${value}'` : '');
  return keys
    .map((key) =>
      zip(columns, key)
        .map((pair) => equals(...pair))
        .join(' AND '),
    )
    .join(' OR ');
}

import type { Key } from '../../../contract/manifest.ts';
import { zip } from '../../../contract/zip.ts';
import { keyColumnsOf, valueSeparator, type FollowedColumn } from '../../changes/followed-key.ts';
import { equalsAmongOthers } from '../../columns/key-rules.ts';
import type { Session } from '../../mysql/session.ts';
import { boundariesOf, TableKey } from '../../mysql/table-key.ts';
import type { TablePlan } from '../../run/receipts.ts';

export interface LocatedKey {
  range: number;
  /** Each column's, in hex. */
  fingerprint: string;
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
      const rows = keys.map((key, nth) => {
        const values = zip(this.columns, key).map(([{ rule }, value], index) => `${rule.literal(value)} c${index}`);
        return `SELECT ${nth} n, ${values.join(', ')}`;
      });
      const sql = `SELECT n, ${this.selectList.join(', ')} FROM (${rows.join(' UNION ALL ')}) k`;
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
}

/** A condition for exactly the rows that have these keys. Text that its collation merely finds equal is another key. */
export function hasOneOf(columns: FollowedColumn[], keys: Key[]): string {
  const isText = ({ rule }: FollowedColumn): boolean => rule.kind === 'text';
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

import type { Key } from '../../../contract/manifest.ts';
import { keyColumnsOf, valueSeparator, type FollowedColumn } from '../../changes/followed-key.ts';
import type { Session } from '../../mysql/session.ts';
import { TableKey } from '../../mysql/table-key.ts';
import type { TablePlan } from '../../run/receipts.ts';

export interface PlacedKey {
  range: number;
  /** Each column's, in hex. */
  fingerprint: string;
}

/** Asks the server which range each key belongs to. Its row need not exist. */
export class KeyPlacer {
  private readonly columns: FollowedColumn[];
  private readonly selectList: string[];

  constructor({ schema, ranges }: TablePlan) {
    this.columns = keyColumnsOf(schema);
    const names = this.columns.map((_, index) => `c${index}`);
    const key = new TableKey(schema);
    // A binary search, spelled out, with the very comparisons that the ranges were read by.
    const search = (first: number, last: number): string => {
      if (first === last) return String(first);
      const middle = (first + last + 1) >> 1;
      return `IF(${key.isBefore(names, ranges[middle]!.from!)}, ${search(first, middle - 1)}, ${search(middle, last)})`;
    };
    const fingerprints = this.columns.map(({ logged: { fingerprint } }, index) =>
      'sql' in fingerprint ? fingerprint.sql(names[index]!) : '0',
    );
    this.selectList = [search(0, ranges.length - 1), ...fingerprints];
  }

  async place(session: Session, keys: Key[]): Promise<PlacedKey[]> {
    const answers: (string | null)[][] = [];
    if (this.selectList.some((expression) => expression !== '0')) {
      const rows = keys.map((key, nth) => {
        const values = this.columns.map(({ rule }, index) => `${rule.literal(key[index]!)} c${index}`);
        return `SELECT ${nth} n, ${values.join(', ')}`;
      });
      const sql = `SELECT n, ${this.selectList.join(', ')} FROM (${rows.join(' UNION ALL ')}) k`;
      for (const [nth, ...answer] of await session.query(sql)) answers[Number(nth)] = answer;
    }
    return keys.map((key, nth) => {
      const [range, ...told] = answers[nth] ?? [];
      const values = this.columns.map(({ logged: { fingerprint } }, index) =>
        'sql' in fingerprint ? told[index] : fingerprint(key[index]!),
      );
      return { range: Number(range ?? 0), fingerprint: values.join(valueSeparator) };
    });
  }
}

/** A condition for exactly the rows that have these keys. Text that its collation merely finds equal is another key. */
export function hasOneOf(columns: FollowedColumn[], keys: Key[]): string {
  const isText = ({ rule }: FollowedColumn): boolean => rule.kind === 'text';
  if (columns.length === 1) {
    const [column] = columns as [FollowedColumn];
    const among = `${column.quoted} IN (${keys.map(([value]) => column.rule.literal(value!)).join(', ')})`;
    return isText(column) ? `${among} AND HEX(${column.quoted}) IN ('${keys.join("', '")}')` : among;
  }
  const equals = (column: FollowedColumn, value: string): string =>
    column.rule.compare(column.quoted, '=', value) + (isText(column) ? ` AND HEX(${column.quoted}) = '${value}'` : '');
  return keys.map((key) => columns.map((column, index) => equals(column, key[index]!)).join(' AND ')).join(' OR ');
}

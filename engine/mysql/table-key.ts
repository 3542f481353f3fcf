import type { Key, TableSchema } from '../../contract/manifest.ts';
import { quoteName } from '../../contract/names.ts';
import { zip } from '../../contract/zip.ts';
import { misfitKey, type Operator } from '../columns/key-rules.ts';
import { typeOf } from '../columns/types.ts';
import { keyColumnNamed, type KeyColumn } from './key-column.ts';
import { prefixIsSplittable, prefixPoints } from './prefix-keys.ts';
import { rowFilter } from './row-filter.ts';
import { quoteTable } from './sql.ts';

/** `from` is included and `to` is not; an end left out is open. */
export interface Bounds {
  from?: Key;
  to?: Key;
}

export function boundsOfRange({ ranges }: { ranges: { from?: Key }[] }, index: number): Bounds {
  const range = ranges[index];
  if (!range) throw new RangeError(`The plan has no range ${index}.`);
  return { from: range.from, to: ranges[index + 1]?.from };
}

/** Where each range but the first begins. */
export const boundariesOf = (ranges: { from?: Key }[]): Key[] =>
  ranges.slice(1).map(({ from }) => {
    if (!from) throw misfitKey();
    return from;
  });

type Inequality = Exclude<Operator, '='>;
/** A condition on the key's column at `index`, against its value in some key. */
type Term = (column: KeyColumn, sign: Operator, value: string, index: number) => string;

const anyOf = (conditions: string[]): string => `(${conditions.join(' OR ')})`;

const mirrored: Record<Operator, Operator> = { '<': '>', '<=': '>=', '=': '=', '>=': '<=', '>': '<' };

export const allOf = (...conditions: (string | undefined)[]): string =>
  conditions.filter((condition) => condition !== undefined).join(' AND ') || 'TRUE';

/** Builds the SQL that speaks of a table's key. "Before" and "after" always mean the index's own order. */
export class TableKey {
  /** The key's leading columns that a boundary may be made of. With none, the table is one range. */
  readonly columns: KeyColumn[] = [];
  /** Why `columns` stops short of the whole key, or there is none. */
  readonly obstacle?: string;
  /** Whether rows can be read in key order without a sort, and so a read can go on from any of them. */
  readonly ordered: boolean;
  /** The table, held to its key's index. */
  readonly from: string;

  constructor(readonly table: TableSchema) {
    const { key } = table;
    if (!key) this.obstacle = 'it has no primary key, and no unique key that is NOT NULL';
    else if (!key.sorted) this.obstacle = 'its key is a hash index, which has no order';
    for (const { name, descending, prefix } of key?.sorted ? key.columns : []) {
      const schema = keyColumnNamed(table.columns, name);
      const rule = typeOf(schema).key;
      if (!rule) this.obstacle = `its key has a ${schema.type.replace(/\W.*/s, '')} column, which no range can select`;
      else if (prefix && !prefixIsSplittable(schema)) {
        this.obstacle = `its key is a prefix under ${schema.collation}, which orders prefixes unlike whole values`;
      } else this.columns.push({ schema, quoted: quoteName(name), rule, descending, prefix });
      if (this.obstacle || prefix) break;
    }
    this.ordered = !this.obstacle && !this.prefixColumn;
    this.from = quoteTable(table) + (key && this.columns.length > 0 ? ` FORCE INDEX (${quoteName(key.index)})` : '');
  }

  get prefixColumn(): KeyColumn | undefined {
    return this.columns.find((column) => column.prefix);
  }

  get isPartitioned(): boolean {
    return /\n\/\*!\d+ PARTITION BY /.test(this.table.createTable);
  }

  columnAt(index: number): KeyColumn {
    const column = this.columns[index];
    if (!column) throw new RangeError(`The key has no column ${index}.`);
    return column;
  }

  /** Whether a SELECT can walk a range backwards. Otherwise the server sorts it. */
  get readsBackwards(): boolean {
    return !this.prefixColumn && (this.columns.length === 1 || !this.columns.some((column) => column.descending));
  }

  /**
   * A constant to select that mentions a column outside the key. Despite FORCE INDEX, the server scans for a query on
   * key columns alone whenever its statistics make that look cheaper.
   */
  get uncovered(): string {
    const other = this.table.columns.find(({ name }) => !this.table.key?.columns.some((part) => part.name === name));
    return other ? `IF(FALSE, ${quoteName(other.name)} IS NULL, 0)` : '0';
  }

  /** Empty for a prefix column, which the server would sort on disk. */
  orderBy(backwards = false): string {
    if (this.prefixColumn) return '';
    const terms = this.columns.map(({ quoted, descending }) => quoted + (descending === backwards ? '' : ' DESC'));
    return `ORDER BY ${terms.join(', ')}`;
  }

  /** Rows that stand so to a key, or to some leading columns of one. */
  compare(operator: Inequality, key: Key): string {
    return anyOf(this.branches(operator, key));
  }

  /** For each of these leading values, that its column has it. */
  private equal(leading: Key): string[] {
    return zip(leading, this.columns).map(([value, { rule, quoted }]) => rule.compare(quoted, '=', value));
  }

  /** The plain condition for a range. Rows are read by `within`. */
  between({ from, to }: Bounds): string {
    return allOf(from && this.compare('>=', from), to && this.compare('<', to));
  }

  /** The same, as one condition for each unbroken stretch of the index that the server would estimate by itself. */
  stretches({ from, to }: Bounds): string[] {
    const [lower, upper] = [from ? this.branches('>=', from) : [], to ? this.branches('<', to) : []];
    const differing = from && to ? from.findIndex((value, index) => value !== to[index]) : 0;
    const shared = Math.max(0, differing);
    return [...lower.slice(shared + 1), allOf(lower[shared], upper[shared]), ...upper.slice(shared + 1)];
  }

  /**
   * What follows FROM in a read of the kept rows that meet a condition, in whichever partition they lie: an exchange WITHOUT
   * VALIDATION can leave some in the wrong one. The server learns the constant after it prunes, but before it seeks.
   */
  wherever(given: string): string {
    const filter = rowFilter(this.table);
    const condition = filter ? `(${given}) AND ${filter}` : given;
    if (!this.isPartitioned || this.table.schemaOnly) return `${this.from} WHERE ${condition}`;
    return `${this.from} JOIN (SELECT 0 AS rangesnap_never) rangesnap_unpruned WHERE (${condition}) OR rangesnap_never`;
  }

  /** Exactly the rows of a range. */
  within(bounds: Bounds): string {
    const exact = this.between(bounds);
    const column = this.prefixColumn;
    const points = [bounds.from, bounds.to].flatMap((key) => {
      const last = key?.at(-1);
      if (!key || !column || last === undefined) return [];
      const prefixes = prefixPoints(column, last);
      return prefixes ? [allOf(...this.equal(key.slice(0, -1)), prefixes)] : [];
    });
    // The points only widen what the index is asked for; IF hides the true condition from the optimizer.
    return points.length > 0 ? `(${exact} OR ${points.join(' OR ')}) AND IF(${exact}, 1, 0)` : exact;
  }

  /**
   * A cheaper upper boundary for a read of text keys in order. The server compares each row with a plain one twice, in the
   * index and in the filter, which is an eighth of its work. This hides it from the index, and ends the statement with an
   * overflow at the first row that is not before it. That only says where to go on with the plain boundary.
   */
  tripwire(to: Key): string | undefined {
    if (this.table.where || !this.columns.some(({ rule }) => rule.kind === 'text')) return undefined;
    return `IF(${this.compare('<', to)}, TRUE, EXP(1000) = 0)`;
  }

  /** An expression that is 1 if the server puts one key before the other. */
  precedes(one: Key, other: Key): string {
    const columns = this.columns.slice(0, other.length);
    if (one.length < columns.length) throw misfitKey();
    return this.isBefore(
      zip(columns, one).map(([{ rule }, value]) => rule.literal(value)),
      other,
    );
  }

  /** The same for a key that is given as one expression for each column. */
  isBefore(expressions: string[], boundary: Key): string {
    const term: Term = ({ rule }, sign, value, index) => `${expressions[index]} ${sign} ${rule.literal(value)}`;
    return anyOf(this.branches('<', boundary, term));
  }

  /** A comparison spelled out for OR, because the server scans the whole index for `(a, b) >= (1, 2)`. */
  private branches(
    operator: Inequality,
    key: Key,
    term: Term = ({ quoted, rule }, sign, value) => rule.compare(quoted, sign, value),
  ): string[] {
    const pairs = zip(this.columns.slice(0, key.length), key);
    return pairs.map(([column, value], index) => {
      const sign = index === key.length - 1 ? operator : (operator[0] as Operator);
      const equal = pairs.slice(0, index).map(([earlier, its], at) => term(earlier, '=', its, at));
      return allOf(...equal, term(column, column.descending ? mirrored[sign] : sign, value, index));
    });
  }
}

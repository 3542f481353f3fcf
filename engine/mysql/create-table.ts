import { quoteName, type TableName } from '../../contract/names.ts';
import { quoteTable } from './sql.ts';

const name = '`[^`]*`';
const unquote = (quoted: string): string => quoted.slice(1, -1).replaceAll('``', '`');

export interface ForeignKey {
  /** The whole of it. */
  clause: string;
  name: string;
  parent: TableName;
  parentColumns: string[];
  /** Whether such a change of the parent changes this table too. */
  followsDelete: boolean;
  followsUpdate: boolean;
}

/**
 * A statement as SHOW CREATE TABLE prints it. It is searched in a copy whose strings and names are blanked out, so
 * nothing that a user wrote can pass for a keyword. The server's output is regular enough to need no full parser.
 */
export class CreateTable {
  private readonly blanked: string;

  constructor(readonly sql: string) {
    const quoted = /`(?:[^`]|``)*`|'(?:[^'\\]|''|\\.)*'/gs;
    this.blanked = sql.replace(quoted, (text) => `${text[0]}${'_'.repeat(text.length - 2)}${text[0]}`);
  }

  /** `own` is the table's database. */
  foreignKeys(own: string): ForeignKey[] {
    const pattern = `(CONSTRAINT (${name}) FOREIGN KEY [^\\n]*?REFERENCES (?:(${name})\\.)?(${name}) \\(([^\\n)]*)\\)([^\\n]*?)),?\\n`;
    return this.find(pattern).map(({ groups: [clause, constraint, database, table, columns, actions] }) => ({
      clause: clause!,
      name: unquote(constraint!),
      parent: { database: database ? unquote(database) : own, table: unquote(table!) },
      parentColumns: columns!.match(/(`[^`]*`)+/g)!.map(unquote),
      followsDelete: /ON DELETE (CASCADE|SET)/.test(actions!),
      followsUpdate: /ON UPDATE (CASCADE|SET)/.test(actions!),
    }));
  }

  /** Under another name, and harmless to run twice. */
  named(table: TableName): CreateTable {
    return this.replace(`^CREATE TABLE ${name}`, () => `CREATE TABLE IF NOT EXISTS ${quoteTable(table)}`);
  }

  withConstraints(rename: (constraint: string) => string): CreateTable {
    return this.replace(`CONSTRAINT (${name})`, ([quoted]) => `CONSTRAINT ${quoteName(rename(unquote(quoted!)))}`);
  }

  withParents(own: string, map: (parent: TableName) => TableName): CreateTable {
    return this.replace(`REFERENCES (?:(${name})\\.)?(${name})`, ([database, table]) => {
      return `REFERENCES ${quoteTable(map({ database: database ? unquote(database) : own, table: unquote(table!) }))}`;
    });
  }

  /** What a column holds in a row that gives it no value; undefined if such a row would be refused. */
  fillOf(column: string): string | undefined {
    const { start, end } = this.definitionOf(column);
    const definition = this.blanked.slice(start, end);
    if (definition.includes(' GENERATED ALWAYS ')) return 'its generated value';
    if (definition.includes(' AUTO_INCREMENT')) return 'new AUTO_INCREMENT values';
    const fallback = /(?<= DEFAULT )(?!NULL)(\(.*\)|[^\s,]+)/.exec(definition);
    if (fallback)
      return `its default, ${this.sql.slice(start + fallback.index).slice(0, Math.min(fallback[0].length, 100))}`;
    return definition.includes(' NOT NULL') ? undefined : 'NULL';
  }

  withNullable(column: string): CreateTable {
    const at = this.blanked.indexOf(' NOT NULL', this.definitionOf(column).start);
    return new CreateTable(this.sql.slice(0, at) + this.sql.slice(at + ' NOT'.length));
  }

  private definitionOf(column: string): { start: number; end: number } {
    return this.find(`\\n  (${name}) [^\\n]*`).find(({ groups: [quoted] }) => unquote(quoted!) === column)!;
  }

  private find(pattern: string): { start: number; end: number; groups: (string | undefined)[] }[] {
    return [...this.blanked.matchAll(new RegExp(pattern, 'gd'))].map((match) => ({
      start: match.index,
      end: match.index + match[0].length,
      groups: match.indices!.slice(1).map((span: [number, number] | undefined) => span && this.sql.slice(...span)),
    }));
  }

  private replace(pattern: string, by: (groups: (string | undefined)[]) => string): CreateTable {
    let [sql, at] = ['', 0];
    for (const { start, end, groups } of this.find(pattern)) {
      sql += this.sql.slice(at, start) + by(groups);
      at = end;
    }
    return new CreateTable(sql + this.sql.slice(at));
  }
}

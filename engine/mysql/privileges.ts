import type { TableName } from '../../contract/names.ts';
import type { Session } from './session.ts';

// The server answers a question about triggers or routines that a user may not see with an empty list, so only the
// user's grants tell "none" from "hidden". SHOW GRANTS includes those of the active roles.

interface Grant {
  isRevoke: boolean;
  privileges: string[];
  /** Unset for `*`. */
  database?: string;
  table?: string;
}

const name = '(\\*|`(?:[^`]|``)+`)';
const grantLine = new RegExp(`^(GRANT|REVOKE) (.+?) ON ${name}\\.${name} (?:TO|FROM) `, 's');
const unquote = (quoted: string): string | undefined =>
  quoted === '*' ? undefined : quoted.slice(1, -1).replaceAll('``', '`');

/** In a grant on a database, `_` and `%` are wildcards. */
function isLike(pattern: string, database: string): boolean {
  const source = pattern.replace(/\\?./gsu, (token) => {
    if (token === '%' || token === '_') return token === '%' ? '.*' : '.';
    return `\\u{${[...token].at(-1)?.codePointAt(0)?.toString(16)}}`;
  });
  return new RegExp(`^${source}$`, 'su').test(database);
}

/** What this session's user has been granted. In doubt, it has not. */
export class Privileges {
  private constructor(
    private readonly grants: Grant[],
    private readonly hasWildcards: boolean,
  ) {}

  static async read(session: Session): Promise<Privileges> {
    const grants = (await session.query<[string]>('SHOW GRANTS')).flatMap(([line]): Grant[] => {
      const [, verb, list, database, table] = grantLine.exec(line) ?? [];
      if (!list || !database || !table) return [];
      const privileges = list.split(/, ?/);
      return [{ isRevoke: verb === 'REVOKE', privileges, database: unquote(database), table: unquote(table) }];
    });
    return new Privileges(grants, (await session.value('SELECT 0 /*!80016 + @@partial_revokes */')) === '0');
  }

  /** Whether it has one of these on the server, or else on the database or the table, if one is given. */
  hasAny(wanted: string[], { database, table }: Partial<TableName> = {}): boolean {
    const names = (privilege: string, grants: Grant[]): boolean =>
      grants.some(({ privileges }) => privileges.includes(privilege) || privileges.includes('ALL PRIVILEGES'));
    const on = (pattern?: string, onTable?: string, isRevoke = false): Grant[] =>
      this.grants.filter((one) => one.database === pattern && one.table === onTable && one.isRevoke === isRevoke);
    // Of several grants whose patterns match, the server uses only one: that which names the database, if any does.
    const matching = this.grants.flatMap(({ database: pattern, table: onTable, isRevoke }) => {
      if (pattern === undefined || database === undefined || onTable !== undefined || isRevoke) return [];
      return pattern === database || (this.hasWildcards && isLike(pattern, database)) ? pattern : [];
    });
    const patterns = matching.some((pattern) => pattern === database) ? [database] : matching;
    return wanted.some(
      (privilege) =>
        (names(privilege, on()) && !names(privilege, on(database, undefined, true))) ||
        (patterns.length > 0 && patterns.every((pattern) => names(privilege, on(pattern)))) ||
        (table !== undefined && names(privilege, on(database, table))),
    );
  }
}

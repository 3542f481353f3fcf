import type { Statement } from './query-event.ts';
import { databasesWritten } from './writes.ts';

/** What a logged statement can have done to tables' rows. A name without a table stands for its whole database. */
export type Effect =
  | { kind: 'anything' }
  | { kind: 'write'; databases: string[] }
  | { kind: 'names'; names: { database: string; table?: string }[] }
  | { kind: 'prepare' | 'commit' | 'rollback'; xid: string };

interface Token {
  /** In upper case; empty if it was quoted. */
  word: string;
  name: string;
}

/** Comments go, but not what stands in the versioned ones that the server runs. A string becomes one token. */
function tokenize(text: string, { backslashEscapes, ansiQuotes }: Statement): Token[] {
  const string = (quote: string): string =>
    backslashEscapes && !(ansiQuotes && quote === '"')
      ? `${quote}(?:[^${quote}\\\\]+|${quote}${quote}|\\\\.)*${quote}`
      : `(?:${quote}[^${quote}]*${quote})+`;
  const skipped = String.raw`/\*!\d*|/\*.*?\*/|\*/|(?:#|--(?=[\0- ]))[^\n]*|[\0- ]+`;
  const pattern = new RegExp(
    `${skipped}|((?:\`[^\`]*\`)+|${string('"')}|${string("'")})|([\\w$\\x80-\\uffff]+|.)`,
    'gs',
  );
  return [...text.matchAll(pattern)].flatMap(([, quoted, bare]) => {
    if (quoted) return { word: '', name: quoted.slice(1, -1).replaceAll(quoted.charAt(0).repeat(2), quoted.charAt(0)) };
    return bare ? { word: /^\w+$/.test(bare) ? bare.toUpperCase() : bare, name: bare } : [];
  });
}

const objects = 'USER|ROLE|VIEW|TRIGGER|PROCEDURE|FUNCTION|EVENT|SERVER|PACKAGE|LIBRARY|SPATIAL REFERENCE|INSTANCE';
const options = String.raw`(OR REPLACE |ALGORITHM = \w+ |DEFINER = \S* (@ \S* |\( \) )?|SQL SECURITY \w+ )*`;
/** These change no table outside the database `mysql`. */
const administrative = new RegExp(
  `^((GRANT|REVOKE|FLUSH|ANALYZE (LOCAL |NO_WRITE_TO_BINLOG )?TABLES?|OPTIMIZE|SET PASSWORD|SET DEFAULT ROLE|(CREATE|ALTER) (DATABASE|SCHEMA)) |` +
    `(CREATE|ALTER|DROP|RENAME) ${options}(${objects}) )`,
);

/** When in doubt it says `anything`: a write that is logged as a statement can reach any table through a trigger. */
export function effectOf(logged: Statement): Effect {
  // On MariaDB, Amazon RDS puts this before its own statements. Another variable could change how the rest is read.
  const statement = { ...logged, text: logged.text?.replace(/^SET STATEMENT max_statement_time ?= ?\d+ FOR /i, '') };
  const databases = databasesWritten(statement);
  if (databases) return { kind: 'write', databases };
  if (statement.text === undefined) {
    // Up to its first other byte, it is ASCII in any character set. That is enough to know a routine by.
    const words = tokenize(statement.start.replace(/[\x80-\xff].*/s, '').replace(/\w*$/, ''), statement).map(
      ({ word }) => word,
    );
    return administrative.test(`${words.slice(0, 30).join(' ')} `)
      ? { kind: 'names', names: [{ database: 'mysql' }] }
      : { kind: 'anything' };
  }
  const none: Effect = { kind: 'names', names: [] };
  if (/^(BEGIN|COMMIT|ROLLBACK)$|^(SAVEPOINT|ROLLBACK TO|XA START) /.test(statement.text)) return none;
  const [, step, xid] = /^XA (END|COMMIT|ROLLBACK) (.*)$/s.exec(statement.text) ?? [];
  if (xid) return { kind: step === 'END' ? 'prepare' : step === 'COMMIT' ? 'commit' : 'rollback', xid };
  // Only a write is this long, and a regular expression could run out of stack on it.
  if (statement.text.length > 2 ** 21) return { kind: 'anything' };

  // MariaDB runs what is in such a comment, and MySQL does not.
  if (statement.text.includes('/*M!')) return { kind: 'anything' };

  const tokens = tokenize(statement.text, statement);
  const words = tokens.map(({ word }) => word);
  const head = `${words.slice(0, 30).join(' ')} `;
  /** The index of the first token after those that match. */
  const past = (pattern: RegExp): number | undefined => {
    const found = pattern.exec(head)?.[0];
    return found === undefined ? undefined : found.split(' ').length - 1;
  };
  const tablesAt = (indexes: number[]): Effect => ({
    kind: 'names',
    names: indexes.map((index) => {
      const [first = '', , second = ''] = tokens.slice(index, index + 3).map(({ name }) => name);
      if (words[index] === '.') return { database: statement.database, table: tokens[index + 1]?.name };
      return words[index + 1] === '.'
        ? { database: first, table: second }
        : { database: statement.database, table: first };
    }),
  });
  const isAmong = (index: number, ...marks: string[]): boolean => marks.some((mark) => mark === words[index]);
  const following = (...marks: string[]): number[] =>
    words.flatMap((word, index) => (marks.includes(word) ? index + 1 : []));

  if (administrative.test(head)) return { kind: 'names', names: [{ database: 'mysql' }] };
  let index = past(/^(DROP|CREATE OR REPLACE) (DATABASE|SCHEMA) (IF EXISTS )?/);
  if (index) {
    const database = tokens[index]?.name;
    return database === undefined ? { kind: 'anything' } : { kind: 'names', names: [{ database }] };
  }
  if ((index = past(/^CREATE (OR REPLACE )?(TEMPORARY )?TABLE (IF NOT EXISTS )?/))) {
    const hasValues = following('VALUES').some((next) => !isAmong(next, 'LESS', 'IN'));
    if (hasValues || words.includes('SELECT')) {
      // Its query could call a function that writes.
      return Array.isArray(statement.opened) ? { kind: 'write', databases: statement.opened } : { kind: 'anything' };
    }
    return words[1] === 'OR' ? tablesAt([index]) : none;
  }
  if (/^DROP TEMPORARY /.test(head)) return none;
  if ((index = past(/^(TRUNCATE( TABLE)?|(DROP|RENAME|REPAIR) TABLES?( IF EXISTS)?) /))) {
    return tablesAt([index, ...following(',', 'TO')]);
  }
  if ((index = past(/^ALTER (ONLINE |IGNORE )*TABLE (IF EXISTS )?/))) {
    // A partition is exchanged WITH TABLE another, and RENAME takes TO, AS or neither.
    const renamed = following('RENAME').map((next) => next + (isAmong(next, 'TO', 'AS', '=') ? 1 : 0));
    return tablesAt([index, ...following('TABLE').slice(1), ...renamed]);
  }
  if (/^(CREATE|DROP) (OR REPLACE )?(UNIQUE |FULLTEXT |SPATIAL )?INDEX /.test(head)) return tablesAt(following('ON'));
  return { kind: 'anything' };
}

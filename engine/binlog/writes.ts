import type { StatementKind } from '../../contract/reasons.ts';
import type { Statement } from './query-event.ts';

// How far a write reaches that is logged as a statement. Its text does not say: triggers, views and functions take it
// to tables that it does not name.

/** Before its first word. The server runs what stands in a versioned comment, so that one is not among them. */
const remarks = String.raw`(?:[\0- ]|/\*(?!M?!)(?:[^*]|\*(?!/))*\*/|(?:#|--(?=[\0- ]))[^\n]*\n)*`;
const firstWord = new RegExp(String.raw`^${remarks}(?:SET STATEMENT [\w=, ]+? FOR )?([a-z]+)[\0- \x60(/]`, 'i');

/**
 * The kinds whose list of databases is whole. A DDL's list is another thing. Nor is SELECT among them, which is how a call
 * of a function that writes is logged: from a procedure's IF or DECLARE, its list lacks what the function wrote.
 */
const listedKinds: StatementKind[] = ['INSERT', 'REPLACE', 'UPDATE', 'DELETE', 'WITH', 'LOAD DATA'];
const kinds: StatementKind[] = [...listedKinds, 'SELECT', 'CREATE', 'ALTER', 'DROP', 'RENAME', 'TRUNCATE'];

/** It comes from a fixed list, so no message ever holds a statement's text. */
export function kindOf({ start }: Statement): StatementKind | undefined {
  const word = firstWord.exec(start)?.[1]?.toUpperCase();
  return word === 'LOAD' ? 'LOAD DATA' : kinds.find((kind) => kind === word);
}

const rdsTables = 'heartbeat2?|sysinfo|monitor|history|replication_status|configuration';
const value = String.raw`(?:\d+|NULL|'[^'\\]*')`;
const several = (one: string): string => `${one}(?: ?, ?${one})*`;
const assignment = String.raw`\w+ ?= ?${value}`;
const rdsWrite = new RegExp(String.raw`^([A-Za-z ]+) (mysql\.)?rds_(?:${rdsTables})\b(.*)$`, 's');
/** With nothing but constants, a statement calls no function and opens no other table. */
const ofConstants = new RegExp(
  String.raw`^(?:(?:INSERT|REPLACE) INTO\| ?(?:\(${several(String.raw`\w+`)}\) ?)?VALUES ?\(${several(value)}\)` +
    String.raw`(?: ON DUPLICATE KEY UPDATE ${several(assignment)})?` +
    String.raw`|(?:DELETE FROM\||UPDATE\| SET ${several(assignment)})(?: WHERE ${assignment})?)$`,
  'i',
);

/** Amazon RDS writes its own tables so, whatever `binlog_format` says. No trigger can be put on a table of `mysql`. */
function isRdsHeartbeat({ text = '', database }: Statement): boolean {
  const [, verb, qualifier, rest] = (text.length < 1000 && rdsWrite.exec(text)) || [];
  return !!verb && (!!qualifier || database === 'mysql') && ofConstants.test(`${verb}|${rest}`);
}

/** Every database in which a write can have changed rows, apart from cascades. Undefined if it is no write, or in doubt. */
export function databasesWritten(statement: Statement): string[] | undefined {
  const { opened } = statement;
  if (opened === undefined) return isRdsHeartbeat(statement) ? ['mysql'] : undefined;
  const kind = kindOf(statement);
  return opened !== 'unknown' && kind && listedKinds.includes(kind) ? opened : undefined;
}

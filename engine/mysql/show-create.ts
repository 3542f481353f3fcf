import { isUtf8 } from 'node:buffer';
import { quoteName, type TableName } from '../../contract/names.ts';
import { CreateTable, quotedPattern } from './create-table.ts';
import { isDenied } from './errors.ts';
import type { Session } from './session.ts';
import { quoteTable, quoteText } from './sql.ts';

/** SHOW CREATE TABLE, with what that loses put back: characters inside expressions, and the exact defaults. */
export async function showCreateTable(session: Session, name: TableName): Promise<string> {
  const show = `SHOW CREATE TABLE ${quoteTable(name)}`;
  let [, sql] = await session.row<[string, string]>(show);
  if (/[?\ufffd]/.test(sql)) sql = (await unconverted(session, show)) ?? sql;
  try {
    return (await withExactDefaults(session, name, new CreateTable(sql))).sql;
  } catch (error) {
    // Such a table is not copied, and only its keys are of interest.
    if (isDenied(error)) return sql;
    throw error;
  }
}

const escapes: Record<string, string> = { '0': '\0', n: '\n', r: '\r', Z: '\x1a' };

/** The statement's own bytes. A string that is not UTF-8 becomes a hex literal. */
async function unconverted(session: Session, show: string): Promise<string | undefined> {
  await session.query('SET character_set_results = binary');
  const { rows } = await session.queryBytes(show).finally(() => session.query('SET character_set_results = utf8mb4'));
  const bytes = rows[0]?.[1]?.toString('latin1').replace(quotedPattern, (quoted) => {
    if (isUtf8(Buffer.from(quoted, 'latin1'))) return quoted;
    const value = quoted.slice(1, -1).replace(/''|\\./gs, (pair) => escapes[pair.slice(1)] ?? pair.slice(1));
    return ` 0x${Buffer.from(value, 'latin1').toString('hex')}`;
  });
  return bytes && Buffer.from(bytes, 'latin1').toString();
}

/** Servers print a FLOAT's default with six digits, and MariaDB prints an emoji in one as `?`. */
async function withExactDefaults(session: Session, name: TableName, create: CreateTable): Promise<CreateTable> {
  for (const { column, type, sql } of create.defaults) {
    const shown = Number(sql.replaceAll("'", ''));
    const isFloat = type === 'float' && Number.isFinite(shown) && shown !== 0;
    if (!isFloat && !(/^(char|varchar|enum|set)$/.test(type) && /^'.*\?/s.test(sql))) continue;
    const quoted = quoteName(column);
    // It reads no row. Outside the derived table, the default of a column that is NOT NULL would be NULL.
    const exact = await session.value(`SELECT DEFAULT(${quoted})${isFloat ? ' + 0e0' : ''}
      FROM (SELECT t.${quoted} FROM (SELECT 1) one LEFT JOIN ${quoteTable(name)} t ON FALSE LIMIT 1) derived`);
    if (exact === undefined) continue;
    const isLost = isFloat ? Number(exact) !== Math.fround(shown) : /[\u{10000}-\u{10ffff}]/u.test(exact);
    if (isLost) create = create.withDefault(column, quoteText(exact));
  }
  return create;
}

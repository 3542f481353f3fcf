import { usageError } from '../../contract/errors.ts';
import type { ColumnSchema, KeySchema, TableSchema } from '../../contract/manifest.ts';
import { printable, quoteName, tableLabel, type TableName } from '../../contract/names.ts';
import { sum } from '../../contract/sums.ts';
import { findType } from '../columns/types.ts';
import { grantStatement } from './catalog.ts';
import { errnos, hasErrno, isDenied, isSchemaChange, MysqlError } from './errors.ts';
import { withSession, type Session } from './session.ts';
import { showCreateTable } from './show-create.ts';
import { quoteTable, quoteText } from './sql.ts';

/** What the server's statistics say of a table. They may be badly out of date. */
export interface Statistics {
  rows: number;
  bytes: number;
}

export interface Table {
  schema: TableSchema;
  statistics: Statistics;
  /** All of them, excluded ones too, in the order that the log has them in. */
  columnNames: string[];
}

/** By their statistics. */
export const bytesOfTables = (tables: Table[]): number => sum(tables.map(({ statistics }) => statistics.bytes));

export const largestFirst = (one: Table, other: Table): number => other.statistics.bytes - one.statistics.bytes;

export { showCreateTable };

/** Whether two CREATE TABLE statements are one, apart from the counter that moves with every insert. */
export function isSameDefinition(one: string, other: string): boolean {
  const stable = (sql: string): string => sql.replace(/^(\).*?) AUTO_INCREMENT=\d+/m, '$1');
  return stable(one) === stable(other);
}

/** Whether the table still exists as it was defined. */
export async function isUnchanged(session: Session, schema: TableSchema): Promise<boolean> {
  try {
    return isSameDefinition(await showCreateTable(session, schema), schema.createTable);
  } catch (error) {
    if (hasErrno(error, errnos.noSuchTable, errnos.unknownDatabase)) return false;
    throw error;
  }
}

/** Whether a read failed because its table has changed. A key of a new type refuses old boundaries in many ways. */
export async function metSchemaChange(
  error: unknown,
  schema: TableSchema,
  via: Pick<Session, 'server' | 'signal'>,
): Promise<boolean> {
  if (isSchemaChange(error)) return true;
  if (!(error instanceof MysqlError) || error.errno === 0 || error.kind !== 'transient') return false;
  return !(await withSession(via.server, via.signal, (session) => isUnchanged(session, schema)));
}

/** Reads a table's schema, and makes sure that the user may read all of it. */
export async function describeTable(
  session: Session,
  name: TableName,
  isExcluded: (column: string) => boolean = () => false,
): Promise<Table> {
  try {
    return await readTable(session, name, isExcluded);
  } catch (error) {
    if (!isDenied(error)) throw error;
    throw usageError(
      `The user may not read every column of ${tableLabel(name)}. Exclude the table, or run: ` +
        (await grantStatement(session, 'SELECT', quoteTable(name))),
    );
  }
}

export async function describeColumns(
  session: Session,
  name: TableName,
): Promise<{ all: ColumnSchema[]; keyNames: string[] }> {
  const described = await session.queryNamed<'Field' | 'Type'>(`SHOW FULL COLUMNS FROM ${quoteTable(name)}`);
  const all = described.map((column): ColumnSchema => {
    // A column with a collation holds text; its character set begins the collation's name.
    const collation = column.Collation === 'binary' ? undefined : column.Collation;
    return {
      name: column.Field,
      type: column.Type,
      nullable: column.Null === 'YES',
      charset: collation?.split('_')[0],
      collation,
      generated: /(VIRTUAL|STORED) GENERATED/.test(column.Extra ?? ''),
    };
  });
  const keyNames = described.filter((column) => column.Key === 'PRI').map((column) => column.Field);
  return { all, keyNames };
}

async function readTable(session: Session, name: TableName, isExcluded: (column: string) => boolean): Promise<Table> {
  // Grants on single columns hide the other columns below, but fail this statement.
  const createTable = await showCreateTable(session, name);
  await session.query(`SELECT * FROM ${quoteTable(name)} LIMIT 0`);

  const { all, keyNames } = await describeColumns(session, name);
  const columns = all.filter((column) => !isExcluded(column.name));
  const excludedColumns = all.filter((column) => !columns.includes(column)).map((column) => column.name);

  const refuse = (column: string, problem: string): never => {
    throw usageError(`The column ${printable(column)} of ${tableLabel(name)} ${problem}.`);
  };
  for (const column of excludedColumns) {
    if (keyNames.includes(column)) refuse(column, 'is part of its key, so it cannot be excluded. Exclude the table');
    if (columns.length === 0) refuse(column, 'is excluded with all the others. Exclude the table instead');
  }
  for (const column of columns) {
    if (!findType(column))
      throw usageError({ code: 'unknownType', table: name, column: column.name, type: column.type });
  }
  const list = columns.map((column) => quoteName(column.name)).join(', ');
  await session.query(`SELECT ${list} FROM ${quoteTable(name)} LIMIT 0`);

  const collation = `SELECT DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA
    WHERE SCHEMA_NAME = ${quoteText(name.database)}`;
  const [engine, rowFormat, rows, bytes, databaseCollation] = await session.row<
    [string | null, string | null, string | null, string | null, string]
  >(
    `SELECT ENGINE, ROW_FORMAT, TABLE_ROWS, DATA_LENGTH, (${collation}) FROM information_schema.TABLES
      WHERE TABLE_SCHEMA = ${quoteText(name.database)} AND TABLE_NAME = ${quoteText(name.table)}`,
  );
  const key = await readKey(session, name, keyNames);
  return {
    schema: {
      ...name,
      engine: engine ?? '',
      columns,
      excludedColumns,
      key,
      createTable,
      databaseCollation,
      rowFormat: rowFormat ?? undefined,
    },
    statistics: { rows: Number(rows ?? 0), bytes: Number(bytes ?? 0) },
    columnNames: all.map((column) => column.name),
  };
}

/** The index behind the PRI columns: the primary key, or the unique NOT NULL key that serves as one. */
async function readKey(session: Session, name: TableName, keyNames: string[]): Promise<KeySchema | undefined> {
  if (keyNames.length === 0) return undefined;
  const unique = (await session.queryNamed<'Key_name' | 'Column_name'>(`SHOW INDEX FROM ${quoteTable(name)}`)).filter(
    (part) => part.Non_unique === '0',
  );
  for (const index of new Set(unique.map((part) => part.Key_name))) {
    const parts = unique.filter((part) => part.Key_name === index);
    if (parts.length !== keyNames.length || !parts.every((part) => keyNames.includes(part.Column_name))) continue;
    return {
      index,
      sorted: parts.every((part) => part.Index_type !== 'HASH'),
      columns: parts.map((part) => ({
        name: part.Column_name,
        descending: part.Collation === 'D',
        prefix: part.Sub_part ? Number(part.Sub_part) : undefined,
      })),
    };
  }
  return undefined;
}

import type { TableSchema } from '../../contract/manifest.ts';
import { sum } from '../../contract/sums.ts';
import { errnos, hasErrno, isSchemaChange, MysqlError } from './errors.ts';
import { withSession, type Session } from './session.ts';
import { showCreateTable } from './show-create.ts';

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

/** Those whose values may not reach the destination. */
export const hiddenColumns = ({ excludedColumns, masks = [] }: TableSchema): string[] => [
  ...excludedColumns,
  ...masks.map(({ column }) => column),
];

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

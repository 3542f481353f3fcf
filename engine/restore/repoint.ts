import { quoteName, tableLabel, type TableName } from '../../contract/names.ts';
import { CreateTable } from '../mysql/create-table.ts';
import { showCreateTable } from '../mysql/schema.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable, quoteText } from '../mysql/sql.ts';
import { restoreReceipts, type Repoint, type RestoredTable } from './receipts.ts';
import type { Staging } from './staging.ts';

const foreignKeysOf = async (session: Session, table: TableName): Promise<ReturnType<CreateTable['foreignKeys']>> =>
  new CreateTable(await showCreateTable(session, table)).foreignKeys(table.database);

async function findRepoints(session: Session, tables: RestoredTable[]): Promise<Repoint[]> {
  const homes = new Map(tables.map(({ retired, to }) => [retired.database, to.database]));
  const list = [...homes.keys()].map(quoteText).join(', ');
  const children = await session.query<[string, string]>(`SELECT DISTINCT CONSTRAINT_SCHEMA, TABLE_NAME
    FROM information_schema.REFERENTIAL_CONSTRAINTS
    WHERE UNIQUE_CONSTRAINT_SCHEMA IN (${list}) AND CONSTRAINT_SCHEMA NOT IN (${list})`);
  const repoints: Repoint[] = [];
  for (const [database, table] of children) {
    for (const { clause, name, parent } of await foreignKeysOf(session, { database, table })) {
      const home = homes.get(parent.database);
      const pointed = home && new CreateTable(clause).withParents(database, () => ({ ...parent, database: home }));
      if (pointed) repoints.push({ child: { database, table }, name, clause: pointed.sql });
    }
  }
  return repoints;
}

/**
 * A foreign key of a table that stays has followed its replaced parent away. This points it at the new one, by way of
 * another name: one ALTER cannot reuse a name, and between two the table must not be without the key.
 */
export async function repointForeignKeys(staging: Staging, tables: RestoredTable[]): Promise<void> {
  const { session } = staging;
  const repoints = (await staging.read(restoreReceipts.repoints())) ?? (await findRepoints(session, tables));
  await staging.write(restoreReceipts.repoints(), repoints);
  for (const [index, { child, name, clause }] of repoints.entries()) {
    const interim = `${staging.name}_${index}`;
    const state = `The tables are swapped in, but a foreign key of ${tableLabel(child)} still refers to a replaced one`;
    const change = (from: string, to: string): Promise<void> => {
      const added = new CreateTable(clause).withConstraints(() => to).sql;
      return staging.define(
        `ALTER TABLE ${quoteTable(child)} DROP FOREIGN KEY ${quoteName(from)}, ADD ${added}`,
        state,
      );
    };
    if ((await foreignKeysOf(session, child)).some((key) => key.name === name)) await change(name, interim);
    await change(interim, name);
  }
}

import { nameKey, type TableName } from '../../contract/names.ts';
import { CreateTable } from '../mysql/create-table.ts';
import { errnos, hasErrno, isDenied } from '../mysql/errors.ts';
import { showCreateTable, type Table } from '../mysql/schema.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable } from '../mysql/sql.ts';
import type { Cascade } from '../run/receipts.ts';

// InnoDB carries out a foreign key's CASCADE and SET NULL by itself, and the log shows only the change to the parent.

interface Definition {
  createTable: string;
  columnNames: string[];
}

async function readDefinition(session: Session, name: TableName): Promise<Definition | undefined> {
  try {
    const createTable = await showCreateTable(session, name);
    const columns = await session.query<[string]>(`SHOW COLUMNS FROM ${quoteTable(name)}`);
    return { createTable, columnNames: columns.map(([column]) => column) };
  } catch (error) {
    if (isDenied(error) || hasErrno(error, errnos.noSuchTable, errnos.unknownDatabase)) return undefined;
    throw error;
  }
}

interface Defined {
  name: TableName;
  definition?: Definition;
}

/** Every cascade that can reach these tables, by way of any others. */
export function readCascades(session: Session, tables: Table[], ignoreCase: boolean): Promise<Cascade[]> {
  const defined = tables.map(({ schema: { database, table, createTable }, columnNames }) => ({
    name: { database, table },
    definition: { createTable, columnNames },
  }));
  return cascadesInto(session, defined, ignoreCase);
}

/** The ancestors, of those of these tables that the user may read, that it may not read or that are missing. */
export async function findBlindParents(
  session: Session,
  names: TableName[],
  ignoreCase: boolean,
): Promise<TableName[]> {
  const defined: Defined[] = [];
  for (const name of names) defined.push({ name, definition: await readDefinition(session, name) });
  return (await cascadesInto(session, defined, ignoreCase)).flatMap(({ parent, isBlind }) => (isBlind ? parent : []));
}

async function cascadesInto(session: Session, tables: Defined[], ignoreCase: boolean): Promise<Cascade[]> {
  const known = new Map(tables.map((table) => [nameKey(table.name, ignoreCase), table]));
  const cascades: Cascade[] = [];
  // The loop also visits the ancestors that it adds.
  for (const { name: child, definition } of known.values()) {
    const foreignKeys = definition ? new CreateTable(definition.createTable).foreignKeys(child.database) : [];
    for (const { parent, parentColumns, followsDelete, followsUpdate } of foreignKeys) {
      if (!followsDelete && !followsUpdate) continue;
      const key = nameKey(parent, ignoreCase);
      const ancestor = known.get(key) ?? { name: parent, definition: await readDefinition(session, parent) };
      known.set(key, ancestor);
      const ofParent = ancestor.definition;
      const isVersioned = ofParent?.createTable.includes(' WITH SYSTEM VERSIONING') || undefined;
      const names = ofParent?.columnNames.map((name) => name.toLowerCase()) ?? [];
      const ordinals = parentColumns.map((column) => names.indexOf(column.toLowerCase()));
      const isBlind = ordinals.includes(-1) || undefined;
      cascades.push({
        parent,
        child,
        onDelete: followsDelete,
        onUpdate: followsUpdate && !isBlind ? ordinals : [],
        isVersioned,
        isBlind,
      });
    }
  }
  return cascades;
}

export class CascadeGraph {
  private readonly byParent = new Map<string, Cascade[]>();

  constructor(
    cascades: Cascade[],
    private readonly ignoreCase: boolean,
  ) {
    for (const cascade of cascades) {
      const key = nameKey(cascade.parent, ignoreCase);
      this.byParent.set(key, [...this.from(cascade.parent), cascade]);
    }
  }

  from(parent: TableName): Cascade[] {
    return this.byParent.get(nameKey(parent, this.ignoreCase)) ?? [];
  }

  /** The `nameKey` of every table that a cascade can change, itself or through further ones. */
  reach(first: Cascade): string[] {
    const reached = new Set([nameKey(first.child, this.ignoreCase)]);
    for (const key of reached) {
      for (const { child } of this.byParent.get(key) ?? []) reached.add(nameKey(child, this.ignoreCase));
    }
    return [...reached];
  }
}

import { printable, quoteName, someOf, type TableName } from '../../contract/names.ts';
import { grantsFor } from './catalog.ts';
import { Privileges } from './privileges.ts';
import type { Session } from './session.ts';

/** A kind of object that the user may not see in some databases, and the statements that would cure that. */
export interface Unseen {
  kind: 'triggers' | 'routines' | 'events';
  databases: string[];
  grants: string[];
}

/** What may be missing from the list of objects left out: of these tables, and of the databases that are selected whole. */
export async function findUnseen(session: Session, tables: TableName[], whole: string[]): Promise<Unseen[]> {
  const [privileges, grant] = [await Privileges.read(session), await grantsFor(session)];
  const onEach = (kind: Unseen['kind'], privilege: string, databases: string[]): Unseen => ({
    ...{ kind, databases },
    grants: databases.map((database) => grant(privilege, `${quoteName(database)}.*`)),
  });
  const lacking = (...wanted: string[]): string[] =>
    whole.filter((database) => !privileges.hasAny(wanted, { database }));

  const untriggered = tables.filter((name) => !privileges.hasAny(['TRIGGER'], name)).map(({ database }) => database);
  const seesRoutines = session.isMariadb
    ? privileges.hasAny(['SELECT'], { database: 'mysql', table: 'proc' })
    : privileges.hasAny(['SELECT', 'SHOW_ROUTINE']);
  const all: Unseen[] = [
    onEach('triggers', 'TRIGGER', [...new Set(untriggered)]),
    {
      kind: 'routines',
      databases: seesRoutines ? [] : lacking('EXECUTE', 'ALTER ROUTINE', 'CREATE ROUTINE'),
      grants: [session.isMariadb ? grant('SELECT', 'mysql.proc') : grant('SHOW_ROUTINE', '*.*')],
    },
    onEach('events', 'EVENT', lacking('EVENT')),
  ];
  return all.filter(({ databases }) => databases.length > 0);
}

/** One note, if any. `rangesnap check` prints the statements that do not fit. */
export function unseenNotes(unseen: Unseen[]): string[] {
  if (unseen.length === 0) return [];
  const where = someOf([...new Set(unseen.flatMap(({ databases }) => databases))].map(printable), 3);
  const kinds = unseen.map(({ kind }) => kind).join(', ');
  const grants = unseen.flatMap(({ grants }) => grants.slice(0, 3)).join(' ');
  return [
    `${where}: the user may not see ${kinds}, so any that exist are left out unnamed. To list them, run: ${grants}`,
  ];
}

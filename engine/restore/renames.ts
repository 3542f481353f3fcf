import { usageError } from '../../contract/errors.ts';
import type { RestoreInput } from '../../contract/input.ts';
import type { ManifestTable } from '../../contract/manifest.ts';
import { printable, someOf, tableLabel, type TableName } from '../../contract/names.ts';
import { parseRename, tablePattern } from '../../contract/patterns.ts';

/** The snapshot's tables that a restore selects, largest first. */
export function selectRestored(tables: ManifestTable[], input: RestoreInput): ManifestTable[] {
  const patterns = (input.tables?.length ? input.tables : ['*']).map((text) => tablePattern(text));
  const idle = patterns.find((pattern) => !tables.some((table) => pattern.matches(table)));
  if (idle) {
    throw usageError(
      `"${printable(idle.text)}" matches no table of the snapshot. It holds ${someOf(tables.map(tableLabel))}.`,
    );
  }
  return tables
    .filter((table) => patterns.some((pattern) => pattern.matches(table)))
    .sort((one, other) => other.bytes - one.bytes);
}

/** Where each table goes. A table's own rename wins over its database's. */
export function renamer(selected: TableName[], input: RestoreInput): (name: TableName) => TableName {
  const renames = (input.rename ?? []).flatMap((text) => {
    const sides = parseRename(text);
    return sides ? { text, ...sides } : [];
  });
  const applies = ([database, table]: string[], name: TableName): boolean =>
    database === name.database && (table ?? name.table) === name.table;
  renames.forEach(({ text, from }, index) => {
    const refuse = (problem: string): Error => usageError(`The rename "${printable(text)}" ${problem}.`);
    if (!selected.some((name) => applies(from, name))) {
      throw refuse('names nothing that is being restored. Write db=newdb, or db.table=newdb.newtable');
    }
    const isRepeat = renames.slice(0, index).some((earlier) => JSON.stringify(earlier.from) === JSON.stringify(from));
    if (isRepeat) throw refuse('renames something a second time. Drop one');
  });

  return (name) => {
    const matching = renames.filter(({ from }) => applies(from, name));
    const database = matching.find(({ from }) => from.length === 1)?.to[0] ?? name.database;
    const own = matching.find(({ from }) => from.length === 2)?.to ?? [];
    return { database: own.at(-2) ?? database, table: own.at(-1) ?? name.table };
  };
}

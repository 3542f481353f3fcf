import pMap from 'p-map';
import type { Cause } from '../../contract/causes.ts';
import { usageError } from '../../contract/errors.ts';
import type { RestoreInput } from '../../contract/input.ts';
import type { Manifest, ManifestTable, TableSchema } from '../../contract/manifest.ts';
import { printable, someOf, tableLabel, type TableName } from '../../contract/names.ts';
import { readIndex, staleNotes } from '../repository/read-manifest.ts';
import { storeConcurrency, type Store } from '../store/store.ts';
import { adaptDefinition } from './adapt-definition.ts';
import { findLabels } from './labels.ts';
import type { RestoredTable } from './receipts.ts';
import { renamer, selectRestored } from './renames.ts';
import type { Staging } from './staging.ts';
import { readTarget, type Target } from './target.ts';

export interface RestorePlan {
  tables: RestoredTable[];
  /** Where the result will differ from the source. */
  notes: string[];
}

export const listedInResult = 100;

/** As many notes as a workflow's history has room for. */
export function fewNotes(notes: string[]): string[] {
  const cut = notes.length - listedInResult;
  return [...notes.slice(0, listedInResult), ...(cut > 0 ? [`There are ${cut} more notes.`] : [])];
}

/** One of the tables that go into each database. */
export const oneOfEachDatabase = (tables: RestoredTable[]): RestoredTable[] => [
  ...new Map(tables.map((table) => [table.to.database, table])).values(),
];

/** Refuses whatever would stop the tables from taking these names. */
export function assertRoom(target: Target, names: TableName[], replace: boolean | undefined): void {
  const refuse = (found: (id: string) => boolean, what: (tables: TableName[]) => string | Cause): void => {
    const tables = names.filter((name) => found(target.identify(name)));
    if (tables.length > 0) throw usageError(what(tables));
  };
  const saying = (problem: string) => (tables: TableName[]) =>
    `On the target, ${someOf(tables.map(tableLabel))} ${problem}.`;
  const seen = new Set<string>();
  refuse((id) => seen.has(id) || !seen.add(id), saying('would be restored twice. Change the renames'));
  refuse(
    (id) => target.existing.get(id) === 'view',
    (tables) => ({ code: 'viewInTheWay', tables }),
  );
  refuse(
    (id) => target.existing.has(id) && !replace,
    (tables) => ({ code: 'tableInTheWay', tables }),
  );
  refuse(
    (id) => target.withTriggers.has(id),
    saying('has triggers, which replacing it would lose. Save and drop them first'),
  );
}

/** Works out a restore without writing anything. */
export async function planRestore(
  staging: Staging,
  store: Store,
  manifest: Manifest,
  input: RestoreInput,
): Promise<RestorePlan> {
  const selected = selectRestored(manifest.tables, input);
  const rename = renamer(selected, input);
  const names = selected.map(rename);
  const databases = [...new Set(names.map(({ database }) => database))];
  const target = await readTarget(staging.session, databases);
  assertRoom(target, names, input.replace);

  const restored = new Set(names.map(target.identify));
  const sources = new Set(selected.map(tableLabel));
  const staged = (role: 'new' | 'old', { database, table }: TableName): TableName => ({
    database: staging.database(role, databases.indexOf(database)),
    table,
  });
  // A foreign key follows its parent when that is swapped in.
  const parentOf = (parent: TableName): TableName =>
    sources.has(tableLabel(parent)) ? staged('new', rename(parent)) : rename(parent);
  const notes: string[] = [];
  const nameConstraint = constraintNamer(target, restored, (note) => notes.push(note));

  const read = async (entry: ManifestTable): Promise<[ManifestTable, TableSchema, Map<string, string[]>]> => {
    const index = await readIndex(store, manifest.id, entry);
    return [entry, index.schema, await findLabels(store, manifest.id, entry, index)];
  };
  const tables = (await pMap(selected, read, { concurrency: storeConcurrency })).map(
    ([from, schema, labels]): RestoredTable => {
      const to = rename(from);
      const adapted = adaptDefinition({ schema, labels, to, target, rename }, (note) => notes.push(printable(note)));
      // A copy beside the original would hold on to the rows of the original's parents.
      const isLive = (parent: TableName): boolean =>
        !sources.has(tableLabel(parent)) &&
        tableLabel(rename(parent)) === tableLabel(parent) &&
        tableLabel(to) !== tableLabel(from);
      for (const { parent, name } of adapted.create.foreignKeys(schema.database)) {
        if (sources.has(tableLabel(parent))) continue;
        notes.push(
          isLive(parent)
            ? `${tableLabel(to)} loses its foreign key ${printable(name)}, which would block deletes from ${tableLabel(parent)}.`
            : `${tableLabel(to)} refers to ${tableLabel(rename(parent))}, which is not restored with it.`,
        );
      }
      let create = adapted.create.withoutForeignKeys(schema.database, isLive);
      create = create.withConstraints((constraint) => nameConstraint(constraint, schema, to));
      return {
        ...{ from, to, staged: staged('new', to), retired: staged('old', to) },
        replaces: target.existing.has(target.identify(to)),
        createTable: create.withParents(schema.database, parentOf).named(staged('new', to)).sql,
        databaseCollation: schema.databaseCollation,
        transactional: schema.engine === 'InnoDB' && !create.isSequence,
        ...{ ...adapted.later, sourceVersion: manifest.server.version },
      };
    },
  );
  for (const [kind, left] of Object.entries(manifest.leftOut)) {
    if (left.length > 0) notes.push(`The snapshot does not hold the source's ${kind}: ${someOf(left)}.`);
  }
  return { tables, notes: [...staleNotes(tables.map(({ from }) => from)), ...notes] };
}

/** A constraint keeps its name unless it was named after its renamed table, or another table's has it. */
function constraintNamer(
  target: Target,
  restored: Set<string>,
  note: (text: string) => void,
): (constraint: string, from: TableName, to: TableName) => string {
  const idOf = (database: string, name: string): string => target.identify({ database, table: name.toLowerCase() });
  const staying = target.constraints.filter(({ owner }) => !restored.has(target.identify(owner)));
  const owners = new Map(staying.map(({ owner, name }) => [idOf(owner.database, name), owner]));
  const planned = new Map<string, { from: TableName; to: TableName }>();

  return (constraint, from, to) => {
    const suffix = constraint.startsWith(from.table)
      ? /^_(ibfk|chk)_\d+$/.exec(constraint.slice(from.table.length))
      : null;
    const wanted = suffix ? to.table.slice(0, 64 - suffix[0].length) + suffix[0] : constraint;
    const isTaken = (name: string): boolean => {
      const earlier = planned.get(idOf(to.database, name));
      // Names that lived side by side in the source can do so here.
      return (
        owners.has(idOf(to.database, name)) ||
        (!!earlier && (earlier.from.database !== from.database || name !== constraint))
      );
    };
    let name = wanted;
    for (let nth = 2; isTaken(name); nth++) name = `${wanted.slice(0, 58)}_${nth}`;
    planned.set(idOf(to.database, name), { from, to });
    if (name !== wanted)
      note(printable(`The constraint ${wanted} of ${tableLabel(to)} becomes ${name}, as its name is taken.`));
    return name;
  };
}

import type { TableSchema } from '../../contract/manifest.ts';
import { tableLabel, type TableName } from '../../contract/names.ts';
import { CreateTable } from '../mysql/create-table.ts';
import type { RestoredTable } from './receipts.ts';
import type { Target } from './target.ts';

interface Circumstances {
  schema: TableSchema;
  /** Those of the columns whose definitions may hide some. */
  labels: Map<string, string[]>;
  to: TableName;
  target: Target;
  rename: (name: TableName) => TableName;
}

interface Adapted {
  create: CreateTable;
  later: Pick<RestoredTable, 'fullTextKeys' | 'sequenceDefaults'>;
}

const hasEmoji = (label: string): boolean => /[\u{10000}-\u{10ffff}]/u.test(label);

/** Turns the source's definition into one that takes the snapshot's rows on this target, and notes what that loses. */
export function adaptDefinition(
  { schema, labels, to, target, rename }: Circumstances,
  note: (text: string) => void,
): Adapted {
  let create = new CreateTable(schema.createTable);
  for (const column of schema.excludedColumns) {
    const fill = create.fillOf(column);
    if (!fill) create = create.withNullable(column);
    const gets = fill ?? 'NULL, and loses its NOT NULL';
    note(`The column ${column} of ${tableLabel(to)} is not in the snapshot, so it gets ${gets}.`);
  }
  for (const [column, found] of labels) {
    create = create.withLabels(
      column,
      found.map((label) => (hasEmoji(label) ? label : undefined)),
    );
    if (found.some((label) => label.includes('?') && !hasEmoji(label))) {
      note(
        `${tableLabel(to)}.${column} has a label with a ?, which is how the source shows an emoji that no row uses.`,
      );
    }
  }
  if (create.isVersioned) {
    note(`${tableLabel(to)} is system-versioned, but a snapshot holds no history: its rows begin at the restore.`);
  }
  // The older formats have less room for keys and rows.
  const { rowFormat = 'dynamic' } = schema;
  if (rowFormat.toLowerCase() === 'dynamic' && target.rowFormat !== 'dynamic') create = create.withRowFormat(rowFormat);

  // While it has such a key, InnoDB takes a table's own document ids only in rising order.
  const fullTextKeys = schema.columns.some(({ name }) => name === 'FTS_DOC_ID') ? create.fullTextKeys : [];
  if (fullTextKeys.length > 0) create = create.withoutFullTextKeys();
  const sequenceDefaults = create.defaults
    .filter(({ sql }) => !sql.startsWith("'") && /\b(next|last|set)val\(`/.test(sql))
    .map(({ column, sql }) => ({ column, sql: new CreateTable(sql).withSequences(rename).sql }));
  for (const { column } of sequenceDefaults) create = create.withDefault(column, undefined);
  return { create, later: { fullTextKeys, sequenceDefaults } };
}

import { nameKey } from '../../../contract/names.ts';
import { tablesInCopy, tablesInSeal, type Turns } from '../../changes/checkpoint.ts';
import { isSameDefinition, largestFirst, showCreateTable } from '../../mysql/schema.ts';
import type { Session } from '../../mysql/session.ts';
import { fateNotes, type Fated } from '../../run/fate.ts';
import type { Survey } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { assertNoCopies, assertStillHidden } from '../inspect/exclusions.ts';
import { assertSealable } from '../inspect/serial.ts';
import { describeSelected } from '../inspect/source-tables.ts';
import type { View } from './pin.ts';

/** A table as the view has it. */
export interface ViewedTable extends RunTable {
  /** The number of the table whose plan it has. Unset if it is new or its schema changed. */
  tableNumber?: number;
}

export interface Judgement {
  /** Largest first. */
  tables: ViewedTable[];
  notes: string[];
}

/** Holds the view's tables against those that the run began with, and gives each its last fate. */
export async function judgeTables(
  run: Run,
  session: Session,
  survey: Survey,
  turns: Turns,
  { selection }: View,
): Promise<Judgement> {
  const { ignoreCase } = survey;
  const unseen = new Map(
    tablesInSeal(survey, turns).map((table, tableNumber) => [
      nameKey(table.schema, ignoreCase),
      { ...table, tableNumber },
    ]),
  );
  const tables: ViewedTable[] = [];
  for (const name of selection.tables) {
    const known = unseen.get(nameKey(name, ignoreCase));
    unseen.delete(nameKey(name, ignoreCase));
    const createTable = known?.fate.kind === 'stale' ? known.schema.createTable : await showCreateTable(session, name);
    if (known && isSameDefinition(createTable, known.schema.createTable)) {
      tables.push({ ...known, schema: { ...known.schema, createTable } });
    } else {
      const table = await describeSelected(session, name, run.start.input, ignoreCase);
      tables.push({ ...table, fate: { kind: 'readInSeal', reason: { code: known ? 'schemaChanged' : 'appeared' } } });
    }
  }
  const { input } = run.start;
  const [before, now] = [survey.tables.map(({ schema }) => schema), tables.map(({ schema }) => schema)];
  const toRead = tables.flatMap(({ schema, tableNumber }) => (tableNumber === undefined ? schema : []));
  assertNoCopies(now, input, ignoreCase);
  await assertStillHidden(session, { before, exclusions: input, now, toRead, ignoreCase });
  tables.sort(largestFirst);
  assertSealable(tables, run.pace);

  const dropped = [...unseen.values()].map(({ schema }): Fated => ({ schema, fate: { kind: 'dropped' } }));
  const notes = [
    ...fateNotes(['copied'], tablesInCopy(survey, turns)),
    ...fateNotes(['readInSeal', 'dropped'], [...tables, ...dropped]),
  ];
  return { tables, notes };
}

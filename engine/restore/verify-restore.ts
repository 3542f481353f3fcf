import { verificationError } from '../../contract/errors.ts';
import type { ReportTables } from '../../contract/jobs.ts';
import { columnLabel, someOf, tableLabel } from '../../contract/names.ts';
import { sumOf } from '../../contract/sums.ts';
import { countOf, formatCount } from '../../contract/units.ts';
import { counterFor } from '../mysql/count.ts';
import { quoteTable } from '../mysql/sql.ts';
import { addDeferredKeys } from './deferred-keys.ts';
import { addFullTextKeys, compareDefinition } from './definitions.ts';
import { forEachTable } from './each-table.ts';
import { Loaded } from './loaded.ts';
import { fewNotes } from './notes.ts';
import { readRestoredTables } from './prepare.ts';
import { filledRanges, openTable, ReadBack, type TableToLoad } from './read-back.ts';
import { restoreReceipts, type Comparison, type Difference, type RestoredTable } from './receipts.ts';
import { controlMemory, type RestoreRun } from './restore-run.ts';

/**
 * Checks each staged table against the snapshot, and returns notes on the unavoidable differences. The load jobs have
 * already compared most ranges. If the check fails, the staging databases are dropped.
 */
export async function verifyRestore(run: RestoreRun, report: ReportTables): Promise<string[]> {
  const { staging } = run;
  const proven = await staging.read(restoreReceipts.proven());
  if (proven) return proven;
  const { input } = await staging.need(restoreReceipts.start());
  const comparesRows = input.compare !== 'count';
  const tables = await readRestoredTables(staging);
  let tablesDone = 0;
  const notes = await staging.dropOn(['verification'], async () => {
    const notesByTable = await forEachTable(run, tables, async (own, table, tableNumber) => {
      const found = await verifyTable(own, table, tableNumber, comparesRows);
      report({ tablesDone: ++tablesDone, tables: tables.length });
      return found;
    });
    return notesByTable.flat();
  });
  await staging.write(restoreReceipts.proven(), fewNotes(notes));
  return fewNotes(notes);
}

/** Builds a loaded table's remaining indexes, and checks the table. Returns the notes on it. */
async function verifyTable(
  run: RestoreRun,
  table: RestoredTable,
  tableNumber: number,
  comparesRows: boolean,
): Promise<string[]> {
  const { staging } = run;
  // A table with conditions has no expected row count, so it is checked only by comparing its rows.
  if (!table.where) await assertCount(run, table);
  await addDeferredKeys(staging, table);
  await addFullTextKeys(staging, table);
  const notes = await compareDefinition(staging.session, table, comparesRows);
  const needsComparison = comparesRows || table.where || (await new Loaded(staging, tableNumber).hasWarned());
  return needsComparison ? [...notes, ...(await compareTable(run, await openTable(run, tableNumber, table)))] : notes;
}

async function assertCount({ staging }: RestoreRun, { from, to, staged }: RestoredTable): Promise<void> {
  const rows = Number(
    await staging.session.value(`SELECT ${counterFor(from.rows <= 5000)} FROM ${quoteTable(staged)}`),
  );
  if (rows === from.rows) return;
  throw verificationError(
    `${tableLabel(to)} was loaded with ${countOf(rows, 'row')}, but the snapshot holds ${formatCount(from.rows)}. ` +
      'Nothing was changed. Start a new restore.',
  );
}

const consequences: Record<Difference['kind'], (rows: string) => string> = {
  generated: (rows) =>
    `differs from the snapshot in ${rows}: the target computes it anew, in UTC and from the restored values`,
  jsonNumbers: (rows) =>
    `differs from the snapshot in ${rows}: a decimal inside JSON becomes a double, and a double can change in its last digits`,
  jsonTypes: (rows) =>
    `may differ from the source in ${rows}: what looks like a date, a time or bytes inside JSON comes back as a string`,
};

async function compareTable(run: RestoreRun, toLoad: TableToLoad): Promise<string[]> {
  const readBack = new ReadBack(run, toLoad, controlMemory);
  let comparisons: Comparison[] = [];
  for (const range of filledRanges(toLoad.index)) comparisons.push(await readBack.range(range));
  // Another kind of server may sort the keys differently, and so hold the right rows in other ranges. Compare the table
  // as a whole before failing.
  if (toLoad.index.ranges.length > 1 && comparisons.some(({ isFaithful }) => !isFaithful)) {
    comparisons = [await readBack.whole()];
  }

  const { to } = toLoad.table;
  const labelOf = (column: string): string => columnLabel(to, column);
  const wrong = comparisons.find(({ isFaithful }) => !isFaithful);
  if (wrong) {
    const where = someOf(wrong.unexplained.map(labelOf)) || tableLabel(to);
    throw verificationError({ code: 'restoredOtherwise', what: `The values of ${where}` });
  }
  const known = comparisons.flatMap(({ known }) => known);
  const kinds = new Map(known.map((difference) => [`${difference.kind} ${difference.column}`, difference]));
  return [...kinds.values()].map(({ column, kind }) => {
    const all = known.filter((other) => other.column === column && other.kind === kind);
    const about = all.some(({ isEstimate }) => isEstimate) ? 'about ' : '';
    return `${labelOf(column)} ${consequences[kind](about + countOf(sumOf(all, 'rows'), 'row'))}.`;
  });
}

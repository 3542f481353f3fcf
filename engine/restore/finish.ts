import { incurableError } from '../../contract/errors.ts';
import type { ReportTables } from '../../contract/jobs.ts';
import { sum } from '../../contract/sums.ts';
import { zip } from '../../contract/zip.ts';
import { rowFilter } from '../mysql/row-filter.ts';
import { quoteTable } from '../mysql/sql.ts';
import { commitSwap } from './commit-swap.ts';
import { completeSwap } from './complete-swap.ts';
import { createAccounts, dropCreatedAccounts } from './create-accounts.ts';
import { assertRoom } from './plan-restore.ts';
import { readRestoredTables } from './prepare.ts';
import { restoreReceipts, type Counts, type RestoredTable } from './receipts.ts';
import { assertReferrersFit } from './referrers.ts';
import type { RestoreRun } from './restore-run.ts';
import type { Staging } from './staging.ts';
import { planSwap } from './swap-plan.ts';
import { openSwap, type Swap } from './swap.ts';
import { readTarget } from './target.ts';
import { undoUnlessCommitted } from './undo-swap.ts';
import { verifyRestore } from './verify-restore.ts';

export { verifyRestore };

/** How long a swap that has begun may go on after a cancellation, or after its worker is told to stop. */
const graceMs = 20_000;

/**
 * Deletes from the staged tables the rows that do not match the restore's conditions. Returns the row counts that
 * remain.
 */
export async function keepMatching({ staging }: RestoreRun): Promise<Counts> {
  const earlier = await staging.read(restoreReceipts.matched());
  if (earlier) return earlier;
  const counts: number[] = [];
  for (const { staged, from, where } of await readRestoredTables(staging)) {
    const table = quoteTable(staged);
    const filter = rowFilter({ where: where?.tests });
    if (filter) await staging.session.query(`DELETE FROM ${table} WHERE (${filter}) IS NOT TRUE`);
    counts.push(filter ? Number(await staging.session.value(`SELECT COUNT(*) FROM ${table}`)) : from.rows);
  }
  const { result } = await staging.need(restoreReceipts.start());
  const matched = {
    rows: sum(counts),
    restored: zip(result.restored, counts).map(([table, rows]) => ({ ...table, rows })),
  };
  await staging.write(restoreReceipts.matched(), matched);
  return matched;
}

/**
 * Puts every verified table under its name, with its triggers and the routines that those may call. The order of the
 * steps follows from three rules:
 *
 * 1. No table is ever under its live name without its triggers, wherever the connection is lost.
 * 2. One RENAME commits the swap. A receipt holds what it takes to undo every change before that.
 * 3. After that RENAME the application may have written to the new tables, so the swap is only ever completed.
 */
export async function swapIn(run: RestoreRun, report: ReportTables): Promise<void> {
  const { staging } = run;
  await staging.need(restoreReceipts.proven());
  if (await staging.read(restoreReceipts.swapped())) return;
  await staging.prepareForLiveChanges();
  const tables = await readRestoredTables(staging);

  const earlier = await readSwap(staging, tables);
  if (earlier && (await undoUnlessCommitted(earlier)) === 'committed') return completeSwap(earlier, report);

  await assertReadyToSwap(staging, tables);
  await createAccounts(run);
  const swap = openSwap(staging, tables, await planSwap(staging, tables));
  await staging.session.withGrace(graceMs, async () => {
    await commitOrUndo(swap);
    await completeSwap(swap, report);
  });
}

/** For a restore that stops: undoes what its swap has changed, unless the swap is committed. */
export async function undoSwap({ staging }: RestoreRun): Promise<'committed' | 'undone'> {
  await staging.prepareForLiveChanges();
  const swap = await readSwap(staging, await readRestoredTables(staging));
  if (swap && (await undoUnlessCommitted(swap)) === 'committed') return 'committed';
  await dropCreatedAccounts(staging);
  return 'undone';
}

/** The swap that an earlier attempt began and did not undo. */
async function readSwap(staging: Staging, tables: RestoredTable[]): Promise<Swap | undefined> {
  const plan = await staging.read(restoreReceipts.swapPlan());
  return plan && openSwap(staging, tables, plan);
}

async function assertReadyToSwap(staging: Staging, tables: RestoredTable[]): Promise<void> {
  const { input } = await staging.need(restoreReceipts.start());
  const databases = tables.flatMap(({ to, staged }) => [to.database, staged.database]);
  const target = await readTarget(staging.session, databases);
  if (!tables.every(({ staged }) => target.existing.has(target.identify(staged)))) {
    throw incurableError(`The loaded tables have gone from ${staging.name}*. Start a new restore.`);
  }
  assertRoom(target, tables, input.replace);
  if (input.replace) await assertReferrersFit(staging, tables);
}

async function commitOrUndo(swap: Swap): Promise<void> {
  try {
    await commitSwap(swap);
  } catch (error) {
    // Without a connection, this is left to the next attempt or to `undoSwap`.
    if (swap.session.isOpen) await undoUnlessCommitted(swap);
    throw error;
  }
}

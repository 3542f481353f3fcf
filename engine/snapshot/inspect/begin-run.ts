import type { RunInput } from '../../../contract/input.ts';
import type { Floor } from '../../../contract/manifest.ts';
import { release } from '../../../contract/release.ts';
import { isSealed, loadLimitsOf } from '../../../contract/settings.ts';
import { takeFloor } from '../../binlog/floor.ts';
import type { LogSettings } from '../../binlog/status.ts';
import { noteOutage } from '../../changes/outage.ts';
import { assertMayReadAccounts } from '../../mysql/accounts.ts';
import { findEndpoint } from '../../mysql/endpoint.ts';
import { assertExpected } from '../../mysql/expected-server.ts';
import { overload } from '../../mysql/load.ts';
import type { Session } from '../../mysql/session.ts';
import { firstSmallTable } from '../../run/packing.ts';
import { storedRun } from '../../run/recall.ts';
import { receipts, type Inventory, type Start } from '../../run/receipts.ts';
import { layoutOfRun } from '../../run/run-layout.ts';
import type { Scope } from '../../run/run.ts';
import { strategyNotes } from '../../run/strategy.ts';
import {
  assertComparesVersions,
  assertWritesOnce,
  decodeReceipt,
  encodeReceipt,
  fixBytes,
  writeReceiptOnce,
} from '../../store/receipts.ts';
import type { Store } from '../../store/store.ts';
import { assertMayLock } from './grants.ts';
import { assertSealable } from './serial.ts';
import { readSourceTables, type SourceOptions, type SourceTables } from './source-tables.ts';

export interface BaseOptions extends Omit<SourceOptions, 'first'> {
  /** Returns the base's floors that the binary log still reaches back to. */
  floors?(session: Session): Promise<Floor[]>;
}

/** Takes the inventory of a run that copies every table. It writes none of the run's receipts. */
export const takeInventory = async (...args: Parameters<typeof inspectSource>): Promise<Inventory> =>
  (await inspectSource(...args)).inventory;

/** Like `takeInventory`, and also returns what the inventory was made from. */
export async function inspectSource(
  store: Store,
  input: RunInput,
  { signal, expects }: Scope,
  base?: BaseOptions,
): Promise<{ inventory: Inventory; source: SourceTables }> {
  const startedAt = new Date().toISOString();
  const first = async (session: Session, log: LogSettings): Promise<Floor | undefined> => {
    assertExpected(session, input.source, expects);
    // Reading the replica lag needs a privilege. Trying it now reports a missing privilege once, before every range
    // fails on it.
    if (input.maxReplicaLag !== undefined) await overload(session, loadLimitsOf(input));
    if (input.accounts) await assertMayReadAccounts(session);
    if (!log.obstacle) return takeFloor(session, await base?.floors?.(session));
    if (!input.dryRun) await noteOutage(store);
    return undefined;
  };
  const endpoint = findEndpoint('source', input.source);
  const source = await readSourceTables(endpoint, input, signal, { ...base, first });
  const { server, floor, tables, leftOut, objects, notes, cascades, ignoreCase } = source;
  if (input.lock && isSealed(input)) await assertMayLock({ endpoint, id: server.id }, tables, signal);
  const inventory = {
    start: { release, firstSmallTable: firstSmallTable(tables), input, server, startedAt, floor, notes },
    tables,
    leftOut,
    objects,
    cascades,
    ignoreCase,
  };
  return { inventory, source };
}

/**
 * Stores a run's inventory and start receipt. If another attempt has already stored them, that attempt's start is
 * returned.
 */
export async function beginRun(store: Store, id: string, inventory: Inventory): Promise<Start> {
  const { start, tables } = inventory;
  assertSealable(tables, loadLimitsOf(start.input), { ...inventory, hasLog: start.floor !== undefined });
  await layoutOfRun(storedRun(store, id, start)).protectBase();
  const receipt = receipts.inventory(id);
  const notes = [...strategyNotes(['readInSeal'], tables), ...start.notes];
  const own = { ...start, notes };
  const encoded = encodeReceipt(receipt, { ...inventory, start: own });
  const fixed = await fixBytes(store, receipt.key, encoded);
  await Promise.all([
    assertWritesOnce(store, receipt.key, fixed),
    start.mirror && assertComparesVersions(store, receipt.key, fixed),
  ]);
  return writeReceiptOnce(
    store,
    receipts.start(id),
    fixed === encoded ? own : decodeReceipt(store.url, receipt, fixed).start,
  );
}

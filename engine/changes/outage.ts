import { timeOfId } from '../../contract/names.ts';
import { listIds } from '../repository/find-snapshot.ts';
import { workKeys } from '../repository/layout.ts';
import { readReceipt, toJson } from '../store/receipts.ts';
import type { Store } from '../store/store.ts';

// A log that was off, or filtered, and is usable again shows no trace of the writes that it missed. So a run that finds it
// unusable says so in the destination, and no floor of a run that began earlier is trusted from then on.

interface Outage {
  /** No earlier than the start of any run that was there, whatever this machine's clock says. */
  seenAt: string;
}

export async function noteOutage(store: Store): Promise<void> {
  const ids = [...(await listIds(store, '')), ...(await listIds(store, workKeys.root))];
  if (ids.length === 0) return;
  const seenAt = [new Date().toISOString(), ...ids.map(timeOfId)].sort().at(-1)!;
  await store.put(workKeys.outage, [toJson({ seenAt } satisfies Outage)]);
}

/** Why the log cannot be trusted since the run with this id began, if it cannot. */
export async function outageSince(store: Store, id: string): Promise<string | undefined> {
  const outage = await readReceipt<Outage>(store, workKeys.outage);
  if (!outage || outage.seenAt < timeOfId(id)) return undefined;
  return `a run found the binary log unusable at ${outage.seenAt}, so it may have missed writes`;
}

import { z } from 'zod';
import { timeOfId } from '../../contract/names.ts';
import type { Reason } from '../../contract/reasons.ts';
import { listIds } from '../repository/find-snapshot.ts';
import { workKeys } from '../repository/layout.ts';
import { declareReceipt, putReceipt, readReceipt } from '../store/receipts.ts';
import type { Store } from '../store/store.ts';

// A log that was off, or filtered, and is usable again shows no trace of the writes that it missed. So a run that finds it
// unusable says so in the destination, and no floor of a run that began earlier is trusted from then on.

const outage = declareReceipt(
  'outage',
  () => `${workKeys.root}/looked/outage.json`,
  /** No earlier than the start of any run that was there, whatever this machine's clock says. */
  z.object({ seenAt: z.string() }),
);

export async function noteOutage(store: Store): Promise<void> {
  const ids = [...(await listIds(store, '')), ...(await listIds(store, workKeys.root))];
  if (ids.length === 0) return;
  const seenAt = ids.map(timeOfId).reduce((latest, time) => (time > latest ? time : latest), new Date().toISOString());
  await putReceipt(store, outage(), { seenAt });
}

/** Why the log cannot be trusted since the run with this id began, if it cannot. */
export async function outageSince(store: Store, id: string): Promise<Reason | undefined> {
  const { seenAt } = (await readReceipt(store, outage())) ?? {};
  return seenAt === undefined || seenAt < timeOfId(id) ? undefined : { code: 'logOutage', seenAt };
}

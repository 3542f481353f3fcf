import { usageError } from '../../contract/errors.ts';
import type { RestoreRef } from '../../contract/jobs.ts';
import { idPattern } from '../../contract/names.ts';
import { findEndpoint } from '../mysql/endpoint.ts';
import { withSession } from '../mysql/session.ts';
import { SnapshotFolder } from '../repository/snapshot-folder.ts';
import type { Scope } from '../run/run.ts';
import { openAllowed } from '../store/destination.ts';
import type { Store } from '../store/store.ts';
import { Staging } from './staging.ts';

/** What each step of a restore works with. The session in `staging` holds the lock for that step's work. */
export interface RestoreRun {
  ref: RestoreRef;
  store: Store;
  staging: Staging;
  signal: AbortSignal;
}

/** The name of the lock that every step except loading takes, so that those steps never overlap. */
export const control = 'control';

/**
 * The memory that a step other than loading may use to read rows. It is in addition to the memory of the worker's
 * threads.
 */
export const controlMemory = 32 * 2 ** 20;

/** Connects to the target, takes the lock named `work`, and runs one step of a restore. */
export async function inRestore<Result>(
  ref: RestoreRef,
  scope: Scope,
  work: string,
  step: (run: RestoreRun) => Promise<Result>,
): Promise<Result> {
  if (![ref.id, ref.snapshotId].every((id) => idPattern.test(id))) throw usageError('That is not the id of a run.');
  const opened = await openAllowed(ref.destination, scope.allowed, scope.signal);
  const store = ref.isSnapshotFolder ? new SnapshotFolder(opened, ref.snapshotId) : opened;
  const server = { endpoint: findEndpoint('target', ref.target), id: ref.serverId };
  return withSession(server, scope.signal, async (session) => {
    const staging = new Staging(session, ref.id);
    await staging.takeOver(work);
    return step({ ref, store, staging, signal: scope.signal });
  });
}

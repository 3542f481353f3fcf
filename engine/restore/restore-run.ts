import { usageError } from '../../contract/errors.ts';
import type { RestoreRef } from '../../contract/jobs.ts';
import { idPattern } from '../../contract/names.ts';
import { findEndpoint } from '../mysql/endpoint.ts';
import { withSession } from '../mysql/session.ts';
import type { Scope } from '../run/run.ts';
import { openAllowed } from '../store/destination.ts';
import type { Store } from '../store/store.ts';
import { Staging } from './staging.ts';

/** A restore that has begun, on a session that has one piece of its work to itself. */
export interface RestoreRun {
  ref: RestoreRef;
  store: Store;
  staging: Staging;
}

/** The piece of work that every step but loading takes, so that they never overlap. */
export const control = 'control';

/** What such a step may use, beside the worker's threads, when it has to read rows. */
export const controlMemory = 32 * 2 ** 20;

export async function inRestore<Result>(
  ref: RestoreRef,
  scope: Scope,
  work: string,
  step: (run: RestoreRun) => Promise<Result>,
): Promise<Result> {
  if (![ref.id, ref.snapshotId].every((id) => idPattern.test(id))) throw usageError('That is not the id of a run.');
  const store = await openAllowed(ref.destination, scope.allowed, scope.signal);
  const server = { endpoint: findEndpoint('target', ref.target), id: ref.serverId };
  return withSession(server, scope.signal, async (session) => {
    const staging = new Staging(session, ref.id);
    await staging.takeOver(work);
    return step({ ref, store, staging });
  });
}

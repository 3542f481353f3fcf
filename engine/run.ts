import { permanentError, usageError } from '../contract/errors.ts';
import type { SnapshotInput } from '../contract/input.ts';
import type { RunRef } from '../contract/jobs.ts';
import type { Manifest } from '../contract/manifest.ts';
import { idPattern } from '../contract/names.ts';
import type { Pace } from '../contract/settings.ts';
import { findEndpoint } from './mysql/endpoint.ts';
import type { Server } from './mysql/session.ts';
import { openAllowed } from './store/destination.ts';
import { snapshotKeys, workKeys } from './store/layout.ts';
import { readReceipt } from './store/receipts.ts';
import type { Store } from './store/store.ts';

/** The version of what lies under `_work/`. A worker refuses a run in another. */
export const workFormat = 1;

/** A run's first receipt. */
export interface Start {
  workFormat: number;
  input: SnapshotInput;
  server: Manifest['server'];
  startedAt: string;
}

/** What a worker lends to the engine for one activity. */
export interface Scope {
  /** The destinations that the worker allows. */
  allowed: string[];
  signal: AbortSignal;
}

/** A run that has begun, and has no manifest yet. */
export interface Run {
  id: string;
  pace: Pace;
  store: Store;
  start: Start;
  server: Server;
  signal: AbortSignal;
}

export async function readStart(store: Store, id: string): Promise<Start | undefined> {
  const start = await readReceipt<Start>(store, workKeys.start(id));
  if (!start || start.workFormat === workFormat) return start;
  throw permanentError(`The run ${id} was begun by another version of rangesnap. Finish it with that, or start anew.`);
}

export const hasManifest = async (store: Store, id: string): Promise<boolean> =>
  (await store.get(snapshotKeys.manifest(id), { start: 0, length: 1 })) !== undefined;

export function openRunStore(ref: Pick<RunRef, 'destination' | 'id'>, scope: Scope): Promise<Store> {
  if (!idPattern.test(ref.id)) throw usageError('That is not the id of a run.');
  return openAllowed(ref.destination, scope.allowed, scope.signal);
}

/** A receipt that an earlier step must have written. */
export async function readWork<Value>({ store }: Pick<Run, 'store'>, key: string): Promise<Value> {
  const value = await readReceipt<Value>(store, key);
  if (value !== undefined) return value;
  throw permanentError(`${store.url}/${key} is missing. Something removed this run's work; start a new run.`);
}

/**
 * Does one step of a run. Undefined means that the snapshot is already finished: its work is removed after the manifest
 * is written, so a step that comes late finds pieces missing, and that is no failure.
 */
export async function inRun<Result>(
  ref: RunRef,
  scope: Scope,
  step: (run: Run) => Promise<Result>,
): Promise<Result | undefined> {
  const store = await openRunStore(ref, scope);
  try {
    const start = await readStart(store, ref.id);
    if (!start) {
      throw permanentError(
        `This worker cannot see ${store.url}/${workKeys.start(ref.id)}, which the run began by writing. ` +
          'Every worker must reach the same destination: mount the same file system on each, or use S3.',
      );
    }
    const server = { endpoint: findEndpoint('source', start.input.source), id: start.server.id };
    return await step({ id: ref.id, pace: ref.pace, store, start, server, signal: scope.signal });
  } catch (error) {
    const isMissingWork = (error as { kind?: string }).kind !== 'transient' && !scope.signal.aborted;
    if (isMissingWork && (await hasManifest(store, ref.id))) return undefined;
    throw error;
  }
}

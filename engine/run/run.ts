import { permanentError, usageError } from '../../contract/errors.ts';
import type { RefreshInput, SnapshotInput } from '../../contract/input.ts';
import type { RunRef } from '../../contract/jobs.ts';
import type { Floor, LeftOut, Manifest, ManifestTable } from '../../contract/manifest.ts';
import { idPattern, type TableName } from '../../contract/names.ts';
import type { Pace } from '../../contract/settings.ts';
import { findEndpoint } from '../mysql/endpoint.ts';
import type { Table } from '../mysql/schema.ts';
import type { Server } from '../mysql/session.ts';
import { workKeys } from '../repository/layout.ts';
import { hasManifest } from '../repository/read-manifest.ts';
import { openAllowed } from '../store/destination.ts';
import { readReceipt } from '../store/receipts.ts';
import type { Store } from '../store/store.ts';

/** The version of what lies under `_work/`. A worker refuses a run in another. */
export const workFormat = 1;

/** A snapshot's input, or what a refresh makes of its own and of its base's. */
export type RunInput = SnapshotInput & Pick<RefreshInput, 'ifChanged' | 'ignoreChanges' | 'keepStale'>;

/** A run's first receipt. */
export interface Start {
  workFormat: number;
  input: RunInput;
  server: Manifest['server'];
  startedAt: string;
  /** Taken before any schema or row was read. Unset if the log is not usable. */
  floor?: Floor;
  /** The snapshot that some tables are carried over from. */
  base?: string;
  notes: string[];
}

export interface RunTable extends Table {
  /** From where its changes count. Unset if they are not followed. */
  floor?: Floor;
  /** Why it is known from the start that the seal must read it whole. */
  serial?: string;
  /** Its entry in the base's manifest, if it is to be carried over. */
  base?: ManifestTable;
  isStale?: boolean;
}

export interface Cascade {
  parent: TableName;
  child: TableName;
  onDelete: boolean;
  /** The places of the parent's columns whose change cascades. */
  onUpdate: number[];
  /** MariaDB logs a delete from a system-versioned parent as an update. */
  isVersioned?: boolean;
  /** The parent cannot be read, so what cascades into it in turn is unknown. */
  isBlind?: boolean;
}

/** The receipt that fixes a run's tables. It holds the start that goes with them, since two attempts may race. */
export interface RunTables {
  start: Start;
  tables: RunTable[];
  leftOut: LeftOut;
  cascades: Cascade[];
  ignoreCase: boolean;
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

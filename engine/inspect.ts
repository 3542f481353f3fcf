import { isDeepStrictEqual } from 'node:util';
import { usageError } from '../contract/errors.ts';
import { parseInput, snapshotInput, type SnapshotInput } from '../contract/input.ts';
import type { Inspection } from '../contract/jobs.ts';
import type { LeftOut } from '../contract/manifest.ts';
import { commandLine, someOf, tableLabel } from '../contract/names.ts';
import { ageOf, defaults, paceOf, planSettings } from '../contract/settings.ts';
import { findEndpoint } from './mysql/endpoint.ts';
import { overload } from './mysql/load.ts';
import { isUnchanged, type Table } from './mysql/schema.ts';
import { mapWithSessions, withFirstSession, withSession } from './mysql/session.ts';
import { planningConnections } from './plan/plan-tables.ts';
import { readManifest } from './read-manifest.ts';
import { openRunStore, readStart, readWork, workFormat, type Scope, type Start } from './run.ts';
import { readSourceTables } from './source-tables.ts';
import { workKeys } from './store/layout.ts';
import { assertWritesOnce, fixReceipt } from './store/receipts.ts';
import type { Store } from './store/store.ts';

/** The receipt that fixes a run's tables. */
export interface RunTables {
  tables: Table[];
  leftOut: LeftOut;
}

/** What a resume may change, because it has no bearing on what the snapshot holds. */
const adjustable = ['to', 'parallel', 'maxRate', 'maxThreadsRunning', 'maxReplicaLag'];

/** Validates an input, and begins the run that has this id or adopts the one that the input resumes. */
export async function inspect(raw: unknown, newId: string, taskQueue: string, scope: Scope): Promise<Inspection> {
  const { resume, retryWindow, ...input } = parseInput(snapshotInput, raw);
  const id = resume ?? newId;
  const store = await openRunStore({ destination: input.to, id }, scope);
  const manifest = await readManifest(store, id);
  const finished = manifest !== undefined;
  if (manifest) assertSameOptions(id, manifest.input, input);
  let start = finished ? undefined : await readStart(store, id);
  if (start) await adopt(store, id, start, input, scope.signal);
  else if (!finished && resume) {
    throw usageError(`${store.url} has no run ${id} to resume. Check the id and the destination, or drop --resume.`);
  } else if (!finished) start = await begin(store, id, { ...input, to: store.url }, scope.signal);

  const flags = [
    '--to',
    store.url,
    '--resume',
    id,
    ...(taskQueue === defaults.taskQueue ? [] : ['--task-queue', taskQueue]),
  ];
  return {
    ref: { destination: store.url, id, pace: paceOf({ ...start?.input, ...input }) },
    finished,
    retryWindowMs: retryWindow === undefined ? undefined : ageOf(retryWindow),
    resumeCommand: commandLine('snapshot', input.tables, flags),
  };
}

/** Nothing is written until the source has accepted the input. */
async function begin(store: Store, id: string, input: SnapshotInput, signal: AbortSignal): Promise<Start> {
  const startedAt = new Date().toISOString();
  const endpoint = findEndpoint('source', input.source);
  const { server, ...tables } = await readSourceTables(endpoint, input, signal);
  // For its privilege, which every range would otherwise miss.
  if (input.maxReplicaLag !== undefined)
    await withSession({ endpoint }, signal, (session) => overload(session, paceOf(input)));
  await assertWritesOnce(store, workKeys.tables(id), await fixReceipt<RunTables>(store, workKeys.tables(id), tables));
  return fixReceipt<Start>(store, workKeys.start(id), { workFormat, input, server, startedAt });
}

function assertSameOptions(id: string, firstInput: object, input: SnapshotInput): void {
  const first: Record<string, unknown> = { count: 'all', consistency: 'per-range', ...firstInput };
  const conflicts = Object.entries(input).filter(
    ([field, value]) => !adjustable.includes(field) && !isDeepStrictEqual(value, first[field]),
  );
  if (conflicts.length > 0) {
    const was = conflicts.map(
      ([field]) => `${field} was ${JSON.stringify(first[field])?.slice(0, 200) ?? 'not given'}`,
    );
    throw usageError(`The run ${id} cannot resume with other options: ${was.join(', ')}. Repeat those, or start anew.`);
  }
}

async function adopt(store: Store, id: string, start: Start, input: SnapshotInput, signal: AbortSignal): Promise<void> {
  assertSameOptions(id, start.input, input);
  const server = { endpoint: findEndpoint('source', start.input.source), id: start.server.id };
  await withFirstSession(server, signal, () => Promise.resolve());
  const { tables } = await readWork<RunTables>({ store }, workKeys.tables(id));
  const pool = { server, connections: planningConnections(planSettings({ ...start.input, ...input })), signal };
  const unchanged = await mapWithSessions(pool, tables, (session, { schema }) => isUnchanged(session, schema));
  const changed = tables.filter((_, index) => !unchanged[index]).map(({ schema }) => tableLabel(schema));
  if (changed.length > 0) {
    throw usageError(`The run ${id} cannot resume, because the schema of ${someOf(changed)} changed. Start a new run.`);
  }
}

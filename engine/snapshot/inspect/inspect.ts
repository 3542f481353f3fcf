import { usageError } from '../../../contract/errors.ts';
import { parseInput, snapshotInput, type RunInput } from '../../../contract/input.ts';
import type { Inspected, SnapshotInspection } from '../../../contract/jobs.ts';
import type { Manifest } from '../../../contract/manifest.ts';
import { someOf, tableLabel } from '../../../contract/names.ts';
import type { Resume } from '../../../contract/resume.ts';
import { ageOf, isSealed, paceOf, planSettings } from '../../../contract/settings.ts';
import { isUnchanged } from '../../mysql/schema.ts';
import { mapWithSessions } from '../../mysql/session-pool.ts';
import { withFirstSession } from '../../mysql/session.ts';
import { planningConnections } from '../../planner/plan-tables.ts';
import { readPublished } from '../../repository/find-snapshot.ts';
import { markUnfinished } from '../../repository/lost-runs.ts';
import { assertNoMirror } from '../../repository/open-mirror.ts';
import { isOfMirror } from '../../repository/read-manifest.ts';
import { receipts, type Start } from '../../run/receipts.ts';
import { changedOptions } from '../../run/resume.ts';
import { openRunStore, readStart, sourceOf, type Scope } from '../../run/run.ts';
import { needReceipt } from '../../store/receipts.ts';
import type { Store } from '../../store/store.ts';
import { beginRun, surveySource } from './begin-run.ts';
import type { Exclusions } from './exclusions.ts';
import type { Narrowings } from './narrowing.ts';

/** What a resume may change, because it has no bearing on what the snapshot holds. */
const adjustable = ['to', 'parallel', 'maxRate', 'maxThreadsRunning', 'maxReplicaLag', 'maxSerialSize', 'lock'];

interface Request {
  destination: string;
  resume?: string;
  retryWindow?: string | 0;
  /** The options that the input gives. */
  given: Partial<RunInput>;
  /** The lists among them that add to a base's. */
  additive?: readonly (keyof (Exclusions & Narrowings))[];
  /** Nothing is written until the source has accepted the input. A manifest means that its snapshot will do. */
  begin(store: Store, id: string): Promise<Start | Manifest>;
  /** What resumes the run, but for its id. */
  again(url: string): Resume;
}

export function inspect(raw: unknown, newId: string, scope: Scope): Promise<Inspected<SnapshotInspection>> {
  const { resume, retryWindow, ...given } = parseInput(snapshotInput, raw);
  return enter(newId, scope, {
    ...{ destination: given.to, resume, retryWindow, given },
    async begin(store, id) {
      await assertNoMirror(store);
      return beginRun(store, id, await surveySource(store, { ...given, to: store.url }, scope));
    },
    again: (to) => ({ type: 'snapshot', input: { tables: given.tables, to } }),
  });
}

/** Begins the run that has this id, or adopts it, or the one that the input resumes. */
export async function enter(newId: string, scope: Scope, request: Request): Promise<Inspected<SnapshotInspection>> {
  const { destination, resume, retryWindow, given } = request;
  const id = resume ?? newId;
  const store = await openRunStore({ destination, id }, scope);
  const manifest = await readPublished(store, id);
  if (manifest) assertSameOptions(id, manifest.input, request);
  const earlier = manifest ? undefined : await readStart(store, id);
  if (earlier) await adopt(store, id, earlier, request, scope.signal);
  else if (!manifest && resume) {
    throw usageError({ code: 'noRunToResume', url: store.url, id });
  }
  const begun = manifest ? undefined : (earlier ?? (await request.begin(store, id)));
  const [start, existing] = begun && 'tables' in begun ? [undefined, begun] : [begun];
  if (start?.mirror) await markUnfinished(store, id, start.mirror.sequence);
  const finished = manifest ?? existing;
  // Any place will do for a run that has committed.
  const sequence = start?.mirror?.sequence ?? (finished && isOfMirror(finished) ? 1 : undefined);
  const sealed = start !== undefined && isSealed(start.input);
  const { views, keep, keepWithin } = (start?.input ?? finished?.input ?? {}) as Partial<RunInput>;
  const { type, input } = request.again(store.url);
  return {
    ref: { destination: store.url, id: existing?.id ?? id, pace: paceOf({ ...start?.input, ...given }), sequence },
    ...{ finished: !start, skipped: existing !== undefined, notes: start?.notes },
    ...{ isSealed: sealed, follows: sealed && start.floor !== undefined, hasBase: start?.base !== undefined },
    afterViews: views && { keep, keepWithin },
    retryWindowMs: retryWindow === undefined ? undefined : ageOf(retryWindow),
    resume: { type, input: { ...input, resume: id } },
  };
}

function assertSameOptions(id: string, firstInput: object, { given, additive = [] }: Request): void {
  const first: Record<string, unknown> = { count: 'all', consistency: 'point-in-time', ...firstInput };
  const added: string[] = additive.filter((field) => given[field]?.every((one) => [first[field]].flat().includes(one)));
  const fixed = Object.keys(given).filter((field) => !adjustable.includes(field) && !added.includes(field));
  const was = changedOptions(fixed, given, first);
  if (was.length === 0) return;
  throw usageError(`The run ${id} cannot resume with other options: ${was.join(', ')}. Repeat those, or start anew.`);
}

async function adopt(store: Store, id: string, start: Start, request: Request, signal: AbortSignal): Promise<void> {
  assertSameOptions(id, start.input, request);
  const server = sourceOf(start);
  await withFirstSession(server, signal, () => Promise.resolve());
  // A seal reads a changed table again.
  if (isSealed(start.input)) return;
  const { tables } = await needReceipt(store, receipts.survey(id));
  const pool = { server, connections: planningConnections(planSettings({ ...start.input, ...request.given })), signal };
  const unchanged = await mapWithSessions(pool, tables, (session, { schema }) => isUnchanged(session, schema));
  const changed = tables.filter((_, index) => !unchanged[index]).map(({ schema }) => tableLabel(schema));
  if (changed.length > 0) {
    throw usageError(`The run ${id} cannot resume, because the schema of ${someOf(changed)} changed. Start a new run.`);
  }
}

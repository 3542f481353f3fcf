import { z } from 'zod';
import { RangesnapError, usageError } from '../../contract/errors.ts';
import { materializeInput, parseInput } from '../../contract/input.ts';
import type { Inspected, Inspection, Job, RunRef } from '../../contract/jobs.ts';
import { count, runId } from '../../contract/manifest.ts';
import type { Commit } from '../../contract/mirror-format.ts';
import { idPattern, printable, someOf } from '../../contract/names.ts';
import { tablePattern, type TablePattern } from '../../contract/patterns.ts';
import type { MaterializeResult } from '../../contract/results.ts';
import { ageOf, paceOf } from '../../contract/settings.ts';
import { nameOfView, partition, viewDefinition, viewDefinitions, type ViewDefinition } from '../../contract/views.ts';
import { readRoot } from '../repository/find-snapshot.ts';
import { workKeys } from '../repository/layout.ts';
import { openMirror } from '../repository/open-mirror.ts';
import { readManifest } from '../repository/read-manifest.ts';
import { jobsAt, storedJobs } from '../run/jobs.ts';
import { openRunStore, type Scope } from '../run/run.ts';
import { declareReceipt, fixReceipt, needReceipt } from '../store/receipts.ts';
import type { Store } from '../store/store.ts';
import { viewInput } from './inputs.ts';
import { recordOf } from './records.ts';
import { digests, resultColumns } from './result.ts';

// A run of `materialize`: its receipts, its first step and its last.

const start = z.object({
  input: materializeInput,
  views: z.array(viewDefinition),
  /** Whether a mirror's run has started it. */
  isAutomatic: z.boolean(),
  startedAt: z.iso.datetime(),
});

const plannedView = z.object({
  view: viewDefinition,
  built: z.string(),
  snapshot: z.object({ id: runId, sequence: count, instant: z.iso.datetime() }),
  inputs: z.array(viewInput),
  columns: resultColumns,
  /** The first batch replaces all that the view has. */
  isAnew: z.boolean(),
  /** Newest first. */
  batches: z.array(z.array(partition)),
  /** Of the whole query's rows, if the batches are to be compared with those. */
  digests: digests.optional(),
  /** In a dry run. */
  stale: z.array(z.object({ partition: z.string(), why: z.string() })).optional(),
});

const plan = z.object({
  views: z.array(plannedView),
  problems: z.array(z.object({ kind: z.enum(['usage', 'verification', 'permanent']), message: z.string() })),
  jobs: storedJobs,
});

export const viewReceipts = {
  start: declareReceipt('start', (id: string) => `${workKeys.folder(id)}/views.json`, start),
  plan: declareReceipt('plan', (id: string) => `${workKeys.folder(id)}/views-plan.json`, plan),
};

export type ViewsStart = z.infer<typeof start>;
export type PlannedView = z.infer<typeof plannedView>;
export type ViewsPlan = z.infer<typeof plan>;

export async function openForViews(store: Store): Promise<Commit> {
  const root = await readRoot(store);
  if (root.head?.snapshots.length) return openMirror(store, root);
  throw usageError(`${store.url} is no mirror, and a view needs one. Check the path, or make it with mirror first.`);
}

/** `mirrored` is the snapshot whose run asks for its views. */
export async function inspectViews(
  raw: unknown,
  id: string,
  scope: Scope,
  mirrored?: string,
): Promise<Inspected<Inspection>> {
  const { views: given, ...input } = parseInput(materializeInput, raw);
  const store = await openRunStore({ destination: input.destination, id }, scope);
  const head = await openForViews(store);
  const ofRun = mirrored && idPattern.test(mirrored) ? (await readManifest(store, mirrored))?.input.views : undefined;
  const all = given ?? viewDefinitions.optional().parse(ofRun) ?? head.views?.map(({ definition }) => definition);
  if (!all) throw usageError({ code: 'noViews', url: store.url });
  const patterns = (input.names ?? []).map((text) => tablePattern(text, true));
  const isNamed = (view: ViewDefinition, pattern: TablePattern): boolean =>
    pattern.matches(nameOfView(view)) || pattern.text.toLowerCase() === nameOfView(view).table.toLowerCase();
  const idle = patterns.find((pattern) => !all.some((view) => isNamed(view, pattern)));
  if (idle)
    throw usageError(printable(`"${idle.text}" matches no view. There are ${someOf(all.map(({ name }) => name))}.`));
  const views = all.filter((view) => patterns.length === 0 || patterns.some((pattern) => isNamed(view, pattern)));
  await fixReceipt(store, viewReceipts.start(id), {
    input,
    views,
    isAutomatic: mirrored !== undefined,
    startedAt: new Date().toISOString(),
  });
  return {
    // Batches follow one another.
    ref: { destination: store.url, id, pace: paceOf({ parallel: 1 }) },
    finished: false,
    // Every batch is committed, so the next run goes on from there, and nothing is gained by waiting.
    retryWindowMs: ageOf(input.retryWindow ?? 0),
    resume: {
      type: 'materialize',
      input: { destination: store.url, names: input.names, partitions: input.partitions },
    },
  };
}

export async function readViewJobs(ref: RunRef, scope: Scope, indexes: number[]): Promise<Job[]> {
  return jobsAt((await needReceipt(await openRunStore(ref, scope), viewReceipts.plan(ref.id))).jobs, indexes);
}

/** Fails if a view could not be planned, which did not hold the others back. */
export async function reportViews(ref: RunRef, scope: Scope): Promise<MaterializeResult> {
  const store = await openRunStore(ref, scope);
  const { views, problems } = await needReceipt(store, viewReceipts.plan(ref.id));
  if (problems[0]) throw new RangesnapError(problems[0].kind, problems.map(({ message }) => message).join('\n'));
  const [head, begun] = [await openForViews(store), await needReceipt(store, viewReceipts.start(ref.id))];
  return {
    views: begun.views.map((view) => {
      const { batches = [], stale } = views.find((one) => one.view.name === view.name) ?? {};
      const { partitions = 0, rows = 0 } = recordOf(head, nameOfView(view)) ?? {};
      return { name: view.name, partitions, refreshed: batches.flat().length, batches: batches.length, rows, stale };
    }),
  };
}

export const removeViewWork = async (ref: RunRef, scope: Scope): Promise<void> =>
  (await openRunStore(ref, scope)).remove(workKeys.folder(ref.id));

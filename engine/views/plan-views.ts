import { transientError } from '../../contract/errors.ts';
import type { PlanSummary, RunRef, TableGroup } from '../../contract/jobs.ts';
import { limits } from '../../contract/limits.ts';
import type { Commit } from '../../contract/mirror-format.ts';
import { printable, tableLabel, type TableName } from '../../contract/names.ts';
import { formatCount } from '../../contract/units.ts';
import { nameOfView, viewError, type Partition, type ViewDefinition, type ViewRecord } from '../../contract/views.ts';
import { unlessDamaged } from '../repository/damage.ts';
import { MirrorTables } from '../repository/mirror-tables.ts';
import { readManifest } from '../repository/read-manifest.ts';
import { summarize } from '../run/jobs.ts';
import { openRunStore, type Scope } from '../run/run.ts';
import { fixReceipt, isSameJson, needReceipt, readReceipt, sha256Of, toJson } from '../store/receipts.ts';
import { checkQuery } from './check-query.ts';
import { Duck } from './duck.ts';
import { findStale, type Means } from './find-stale.ts';
import { findInputs, stageInputs, type ViewInput } from './inputs.ts';
import { grainOf, isAmong, newestFirst, partitionLabel } from './partitions.ts';
import {
  commitView,
  isProblem,
  noteProblem,
  partitionsIn,
  recordOf,
  staleIn,
  tableOfView,
  without,
} from './records.ts';
import {
  dateColumnOf,
  describeQuery,
  digestsOf,
  queryName,
  storedRowsOf,
  type Digest,
  type ResultColumn,
} from './result.ts';
import { fittingIndex } from './shape.ts';
import { openForViews, viewReceipts, type PlannedView, type ViewsPlan, type ViewsStart } from './view-run.ts';

const runsKept = 10;
const listedInDryRun = 1000;
const usualAtOnce = 30;

type Trigger = ViewRecord['runs'][number]['trigger'];

/** Finds the stale partitions of one view in a mirror's newest snapshot, records them, and puts them into batches. */
class ViewPlanner {
  private readonly name: TableName;
  private readonly before?: ViewRecord;
  /** What this run finds stale, which is added to what is recorded. */
  private marks: ViewRecord['stale'] = [];

  constructor(
    private readonly mirror: MirrorTables,
    private readonly head: Commit,
    private readonly view: ViewDefinition,
    private readonly run: ViewsStart & Means & { id: string },
  ) {
    this.name = nameOfView(view);
    this.before = recordOf(head, this.name);
  }

  /** Undefined if this run leaves the view alone. */
  async plan(): Promise<PlannedView | undefined> {
    const { view, before, run } = this;
    if (view.active === false) {
      if (before)
        await this.record((record) => ({ ...(record ?? before), definition: { ...before.definition, active: false } }));
      return undefined;
    }
    const isManual = run.isAutomatic && view.refresh === 'manual';
    // Even so, its record is advanced, or the snapshot that it reflects would be pruned.
    if (isManual && !isSameJson(before?.definition, view)) return undefined;
    return Duck.use(run.memory, run.signal, (duck) => this.planIn(duck, isManual));
  }

  private async planIn(duck: Duck, isManual: boolean): Promise<PlannedView> {
    const { mirror, head, view, name, before, run } = this;
    const { force, partitions: days, dryRun } = run.input;
    const manifest = await readManifest(mirror.store, head.snapshots.at(-1) ?? '');
    if (!manifest?.instant) throw transientError("The mirror's newest snapshot has just been pruned.");
    const earlier = await tableOfView(mirror, head, name);
    const inputs = await findInputs(mirror, manifest, view, await checkQuery(duck, view));
    await stageInputs(duck, mirror, inputs, 'none');
    const columns = await describeQuery(duck, view);
    const index = fittingIndex({ view, columns }, earlier);
    const built = sha256Of(
      toJson([view.query, columns, dateColumnOf(view, columns), grainOf(view), inputs.map((one) => one.partitionOf)]),
    );

    const isRedefined =
      before?.built !== built || (before.isLoose && !isSameJson(before.definition.keepStale, view.keepStale));
    const reflected =
      !isRedefined && head.snapshots.includes(before.reflects)
        ? await unlessDamaged(readManifest(mirror.store, before.reflects))
        : undefined;
    const { changes, isLoose } = reflected
      ? await findStale(mirror, view, inputs, reflected, run)
      : { changes: [], isLoose: false };
    const whole = changes.find(({ partitions }) => partitions === 'all');
    const whyAll = [
      !before && 'it has not been built',
      isRedefined && 'its definition, or the type of a column, has changed',
      !reflected && 'the snapshot that it reflects was pruned',
      earlier.tip && !earlier.index && 'its index is damaged',
      whole && `${tableLabel(whole.table)} has changed`,
    ].find((why) => typeof why === 'string');

    const isReactivated = before?.definition.active === false;
    const isDue =
      (before?.isDue ?? false) ||
      isReactivated ||
      (whyAll !== undefined && !whole) ||
      changes.some(({ isIgnored }) => !isIgnored);
    const starts = !run.isAutomatic || (isDue && !isManual);
    const isUnproven = whyAll !== undefined || force === true || (before?.isUnproven ?? false);
    const isWanted = isAmong(view, days);
    // The whole query tells which partitions there are, and what they must hold. A run that starts nothing leaves that to the next.
    const digests = starts && isUnproven ? await this.digestWhole(duck, inputs, columns) : undefined;
    const all = [...new Set([...partitionsIn(index), ...(digests?.map(([partition]) => partition) ?? [])])];
    const isUnlisted = (whyAll ?? before?.unlisted) !== undefined && !starts;
    for (const { table, partitions } of changes)
      if (partitions !== 'all') this.mark(partitions, `rows of ${tableLabel(table)} have changed`);
    if (digests && before?.unlisted) this.mark(all, before.unlisted);
    if (whyAll) this.mark(all, whyAll);
    if (force) this.mark(all.filter(isWanted), 'it is forced');

    const merged = (record?: ViewRecord): ViewRecord['stale'] => [
      ...without(isRedefined ? [] : (record?.stale ?? []), staleIn({ stale: this.marks })),
      ...this.marks,
    ];
    const stale = merged(before);
    const todo = starts ? staleIn({ stale }).filter(isWanted).sort(newestFirst) : [];
    const atOnce = view.partitionsAtOnce ?? usualAtOnce;
    const batches = Array.from({ length: Math.ceil(todo.length / atOnce) }, (_, nth) =>
      todo.slice(nth * atOnce, (nth + 1) * atOnce),
    );
    // A view with no rows is still a table, with its columns.
    if (starts && batches.length === 0 && !index) batches.push([]);
    const trigger: Trigger = isRedefined
      ? 'definition'
      : isReactivated
        ? 'activation'
        : run.isAutomatic
          ? 'change'
          : 'materialize';
    const own = { id: run.id, trigger, snapshot: manifest.id, startedAt: run.startedAt, partitions: 0, batches: 0 };

    await this.record((record) => {
      const isPending = merged(record).length > 0 || isUnlisted;
      return {
        ...{ ...name, definition: view, built, reflects: manifest.id, stale: merged(record) },
        ...{
          isDue: isDue && isPending,
          isUnproven: isUnproven && isPending,
          unlisted: starts ? undefined : (whyAll ?? record?.unlisted),
        },
        isLoose: whyAll || (force && !days) ? false : isLoose || (record?.isLoose ?? false),
        ...{
          partitions: record?.partitions ?? 0,
          rows: record?.rows ?? 0,
          problem: starts ? undefined : record?.problem,
        },
        runs: [...(record?.runs.filter(({ id }) => id !== run.id) ?? []), ...(batches.length > 0 ? [own] : [])].slice(
          -runsKept,
        ),
      };
    });
    const whyOf = new Map(stale.flatMap(({ why, partitions }) => partitions.map((partition) => [partition, why])));
    return {
      ...{ view, built, inputs, columns, batches, digests, isAnew: !index },
      snapshot: { id: manifest.id, sequence: head.sequence, instant: manifest.instant },
      stale: dryRun
        ? todo
            .slice(0, listedInDryRun)
            .map((one) => ({ partition: partitionLabel(view, one), why: whyOf.get(one) ?? '' }))
        : undefined,
    };
  }

  private mark(partitions: Partition[], why: string): void {
    this.marks = without([...without(this.marks, partitions), { why, since: this.head.sequence, partitions }], []);
  }

  private async digestWhole(duck: Duck, inputs: ViewInput[], columns: ResultColumn[]): Promise<Digest[]> {
    const { view } = this;
    await stageInputs(duck, this.mirror, inputs, 'all');
    const found = await digestsOf(duck, columns, storedRowsOf(view, columns, queryName));
    if (found.length <= limits.partitions) return found;
    throw viewError(
      view,
      'grain',
      `makes more than ${formatCount(limits.partitions)} partitions. Choose a coarser one`,
    );
  }

  /** A batch of another run may have been committed since this one looked, but no other plan. */
  private async record(change: (record: ViewRecord | undefined) => ViewRecord): Promise<void> {
    if (this.run.input.dryRun) return;
    const basisOf = (record?: ViewRecord): unknown => [record?.reflects, record?.built];
    let tried: ViewRecord | undefined;
    await commitView(this.mirror, (head) => {
      const current = recordOf(head, this.name);
      if (
        !isSameJson(basisOf(current), basisOf(this.before)) &&
        !(tried && isSameJson(basisOf(current), basisOf(tried)))
      ) {
        throw transientError(`Another run has planned the view ${tableLabel(this.name)} meanwhile.`);
      }
      return Promise.resolve({ record: (tried = change(current)) });
    });
  }
}

/** A view that cannot be planned keeps its rows, and its record says why. The others go on. */
export async function planViews(ref: RunRef, scope: Scope, memory: number): Promise<PlanSummary> {
  const [store, { id }] = [await openRunStore(ref, scope), ref];
  const start = await needReceipt(store, viewReceipts.start(id));
  const mirror = new MirrorTables(store);
  const outline = ({ view, batches }: PlannedView): TableGroup => ({
    name: printable(view.name),
    ranges: batches.length,
    estimatedRows: 0,
  });
  const make = async (): Promise<ViewsPlan> => {
    const plan: ViewsPlan = { views: [], problems: [], jobs: [] };
    for (const view of start.views) {
      try {
        const planned = await new ViewPlanner(mirror, await openForViews(store), view, {
          ...start,
          id,
          memory,
          signal: scope.signal,
        }).plan();
        if (planned) plan.views.push(planned);
      } catch (error) {
        if (!isProblem(error)) throw error;
        if (!start.input.dryRun) await noteProblem(mirror, nameOfView(view), error);
        const message = error.message.includes(view.name) ? error.message : `${printable(view.name)}: ${error.message}`;
        plan.problems.push({ kind: error.kind, message });
      }
    }
    for (const [firstTable, { view, batches }] of start.input.dryRun ? [] : plan.views.entries()) {
      for (const range of batches.keys()) {
        const label = `${printable(view.name)} batch ${range + 1} of ${batches.length}`;
        plan.jobs.push({ index: plan.jobs.length, label, firstTable, tables: 1, range, connections: 1 });
      }
    }
    return plan;
  };
  const { views, jobs } =
    (await readReceipt(store, viewReceipts.plan(id))) ?? (await fixReceipt(store, viewReceipts.plan(id), await make()));
  return summarize(views.map(outline), jobs);
}

import { transientError } from '../../contract/errors.ts';
import { limits } from '../../contract/limits.ts';
import type { Commit } from '../../contract/mirror-format.ts';
import { tableLabel, type TableName } from '../../contract/names.ts';
import { formatCount } from '../../contract/units.ts';
import { nameOfView, viewError, type Partition, type ViewDefinition, type ViewRecord } from '../../contract/views.ts';
import { unlessDamaged } from '../repository/damage.ts';
import { MirrorTables } from '../repository/mirror-tables.ts';
import type { Earlier } from '../repository/next-state.ts';
import { readManifest } from '../repository/read-manifest.ts';
import { isSameJson, sha256Of, toJson } from '../store/receipts.ts';
import { checkQuery } from './check-query.ts';
import { Duck } from './duck.ts';
import { findStale, type Means } from './find-stale.ts';
import { findInputs, stageInputs, type ViewInput } from './inputs.ts';
import { grainOf, isAmong, newestFirst, partitionLabel } from './partitions.ts';
import { commitView, partitionsIn, recordOf, staleIn, tableOfView, without } from './records.ts';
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
import type { PlannedView, ViewsStart } from './view-run.ts';

const runsKept = 10;
const listedInDryRun = 1000;

interface Assessment extends Pick<ViewRecord, 'isDue' | 'isLoose'> {
  trigger: ViewRecord['runs'][number]['trigger'];
  isRedefined: boolean;
  /** Why every partition is stale, if that is so. */
  whyAll?: string;
  changes: { table: TableName; partitions: Partition[] }[];
}

const inBatches = (partitions: Partition[], atOnce = 30): Partition[][] =>
  Array.from({ length: Math.ceil(partitions.length / atOnce) }, (_, nth) =>
    partitions.slice(nth * atOnce, (nth + 1) * atOnce),
  );

/** Finds the stale partitions of one view in a mirror's newest snapshot, records them, and puts them into batches. */
export class ViewPlanner {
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
    // The record of a manual view is advanced too, or the snapshot that it reflects would be pruned.
    const isManual = run.isAutomatic && view.refresh === 'manual';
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
      toJson([
        view.query,
        columns,
        dateColumnOf(view, columns),
        grainOf(view),
        inputs.map((one) => [one.partitionOf, one.columns]),
      ]),
    );

    const found = await this.assess(built, inputs, earlier);
    const starts = !run.isAutomatic || (found.isDue && !isManual);
    const whyAll = found.whyAll ?? before?.unlisted;
    const isUnproven = whyAll !== undefined || force === true || before?.isUnproven === true;
    // The whole query tells which partitions there are, and what they must hold. A run that starts nothing leaves that to the next.
    const digests = starts && isUnproven ? await this.digestWhole(duck, inputs, columns) : undefined;
    // Another run's batch may be about to add one of those that are stale.
    const known = index ? [...partitionsIn(index), ...staleIn(before)] : [];
    const all = [...new Set([...known, ...(digests?.map(([partition]) => partition) ?? [])])];
    const isWanted = isAmong(view, days);
    for (const { table, partitions } of found.changes)
      this.mark(partitions, `rows of ${tableLabel(table)} have changed`);
    if (whyAll) this.mark(all, whyAll);
    if (force) this.mark(all.filter(isWanted), 'it is forced');

    const merged = (record?: ViewRecord): ViewRecord['stale'] => [
      ...without(found.isRedefined ? [] : (record?.stale ?? []), staleIn({ stale: this.marks })),
      ...this.marks,
    ];
    const whyOf = new Map(merged(before).flatMap(({ why, partitions }) => partitions.map((one) => [one, why])));
    const todo = starts ? [...whyOf.keys()].filter(isWanted).sort(newestFirst) : [];
    // A view with no rows is still a table, with its columns.
    const batches =
      starts && !index && todo.length === 0 && !(days && earlier.tip) ? [[]] : inBatches(todo, view.partitionsAtOnce);
    const own = {
      id: run.id,
      trigger: found.trigger,
      snapshot: manifest.id,
      startedAt: run.startedAt,
      partitions: 0,
      batches: 0,
    };

    await this.record((record) => {
      const [stale, unlisted] = [merged(record), starts ? undefined : whyAll];
      const isPending = stale.length > 0 || unlisted !== undefined;
      const { partitions = 0, rows = 0, problem, isLoose = false, runs = [] } = record ?? {};
      return {
        ...{ ...name, definition: view, built, reflects: manifest.id, stale, unlisted, partitions, rows },
        ...{
          isDue: found.isDue && isPending,
          isUnproven: isUnproven && isPending,
          problem: isPending && !starts ? problem : undefined,
        },
        isLoose: !whyAll && !(force && !days) && (found.isLoose || isLoose),
        runs: [...runs.filter(({ id }) => id !== run.id), ...(batches.length > 0 ? [own] : [])].slice(-runsKept),
      };
    });
    const listed = todo
      .slice(0, listedInDryRun)
      .map((one) => ({ partition: partitionLabel(view, one), why: whyOf.get(one) ?? '' }));
    return {
      ...{ view, built, inputs, columns, batches, digests, isAnew: !index, stale: dryRun ? listed : undefined },
      snapshot: { id: manifest.id, sequence: head.sequence, instant: manifest.instant },
    };
  }

  /** What has happened since the view was last planned. */
  private async assess(built: string, inputs: ViewInput[], { tip, index }: Earlier): Promise<Assessment> {
    const { mirror, head, view, before, run } = this;
    const anew = { changes: [], isLoose: false, isDue: true, isRedefined: true, trigger: 'definition' as const };
    if (!before) return { ...anew, whyAll: 'it has not been built' };
    if (before.built !== built || (before.isLoose && !isSameJson(before.definition.keepStale, view.keepStale))) {
      return { ...anew, whyAll: 'its definition, or the columns that it reads or gives, have changed' };
    }
    const isReactivated = before.definition.active === false;
    const same = {
      isRedefined: false,
      trigger: isReactivated ? 'activation' : run.isAutomatic ? 'change' : 'materialize',
    } as const;
    if (tip && !index) return { ...anew, ...same, whyAll: 'its index is damaged' };
    const reflected =
      head.snapshots.includes(before.reflects) && (await unlessDamaged(readManifest(mirror.store, before.reflects)));
    if (!reflected) return { ...anew, ...same, whyAll: 'the snapshot that it reflects was pruned' };

    const { changes, isLoose } = await findStale(mirror, view, inputs, reflected, run);
    const whole = changes.find(({ partitions }) => partitions === 'all');
    return {
      ...{ ...same, isLoose, whyAll: whole && `${tableLabel(whole.table)} has changed` },
      changes: changes.flatMap(({ table, partitions }) => (partitions === 'all' ? [] : { table, partitions })),
      isDue: before.isDue || isReactivated || changes.some(({ isIgnored }) => !isIgnored),
    };
  }

  private mark(partitions: Partition[], why: string): void {
    if (partitions.length > 0)
      this.marks = [...without(this.marks, partitions), { why, since: this.head.sequence, partitions }];
  }

  private async digestWhole(duck: Duck, inputs: ViewInput[], columns: ResultColumn[]): Promise<Digest[]> {
    const { view } = this;
    await stageInputs(duck, this.mirror, inputs, 'all');
    const found = await digestsOf(duck, view, columns, storedRowsOf(view, columns, queryName));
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

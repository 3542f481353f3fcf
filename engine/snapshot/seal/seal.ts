import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { incurableError } from '../../../contract/errors.ts';
import type { JobProgress, PlanSummary } from '../../../contract/jobs.ts';
import type { Floor } from '../../../contract/manifest.ts';
import type { LoadLimits } from '../../../contract/settings.ts';
import { zip } from '../../../contract/zip.ts';
import { takeFloor } from '../../binlog/floor.ts';
import { logEnd } from '../../binlog/status.ts';
import { tablesInSeal } from '../../changes/checkpoint.ts';
import { Follower } from '../../changes/follower.ts';
import { SpillSpace } from '../../changes/spill.ts';
import { counterFor } from '../../mysql/count.ts';
import { isConnectionLimit } from '../../mysql/errors.ts';
import { namesByGroup } from '../../mysql/objects.ts';
import { whereKept } from '../../mysql/row-filter.ts';
import { bytesOfTables } from '../../mysql/schema.ts';
import { withSession, type Session } from '../../mysql/session.ts';
import { quoteTable } from '../../mysql/sql.ts';
import { instantAfter } from '../../repository/next-table-snapshot.ts';
import { Throttle } from '../../rows/throttle.ts';
import { packJobs, summarize } from '../../run/jobs.ts';
import { receipts, type Inventory, type Sealed } from '../../run/receipts.ts';
import { recall, type Run } from '../../run/run.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { reasonOf } from '../../run/strategy.ts';
import { needReceipt, putReceipt, readReceipt, writeReceiptOnce } from '../../store/receipts.ts';
import { DirtyRanges } from './dirty-ranges.ts';
import { checkLog } from './follow.ts';
import { WrittenWhileRead } from './non-transactional.ts';
import { PositionFinder, positionSearch } from './position.ts';
import { withReadView, type ReadView, type ReadViewOptions } from './read-view.ts';
import { resolveTables, type ResolvedTables, type TableInSeal } from './resolve-tables.ts';
import { SmallReads } from './small-reads.ts';
import { OutdatedInventory, TrustedRound, UnlockedTableChanged, type TrustedInventory } from './trusted-inventory.ts';

/** The seal's deadline is ten minutes, plus the time to scan all of its tables at this speed. */
const slowestBytesPerSecond = 5 * 2 ** 20;

/** The memory that each connection with a read view needs at least. */
const memoryPerReadView = 8 * 2 ** 20;
/** How many times the seal starts before it gives up on a non-transactional table that keeps being written. */
const maxRounds = 5;

const deadlineOf = ({ tables }: Inventory, { maxBytesPerSecond = Infinity }: LoadLimits): number =>
  600_000 + (1000 * bytesOfTables(tables)) / Math.min(slowestBytesPerSecond, maxBytesPerSecond / 2);

/**
 * Reads the binary log to its current end before the read view opens, so that the read view is open only briefly.
 * Returns the floor for the next refresh, or undefined if the binary log is not usable.
 */
async function catchUp(run: Run, session: Session, follower: Follower): Promise<Floor | undefined> {
  await new Throttle(run.loadLimits, run.signal, () => {}).beforeRead(session);
  if (!(await checkLog(run, session, follower))) return undefined;
  await follower.followTo(await logEnd(session), true);
  return takeFloor(session, run.start.floor && [run.start.floor]);
}

/** Reading a table of up to this size is about as quick as starting a new run. */
const quicklyReadBytes = 64 * 2 ** 20;

/**
 * Migrations come in series, and a live mirror starts its run after the first statement. If that run has copied nothing, a new
 * one costs less than reading a large table whole.
 */
function assertNoLateMigration({ start, tables }: Inventory, { strategyChanges }: Follower): void {
  const isLarge = ({ statistics }: RunTable): boolean => statistics.bytes > quicklyReadBytes;
  if (!start.input.every || tables.some((table) => table.strategy.kind === 'copied' && isLarge(table))) return;
  const altered = tables.find(
    (table, tableNumber) => isLarge(table) && strategyChanges.whole.get(tableNumber)?.code === 'redefined',
  );
  if (!altered) return;
  throw incurableError({
    code: 'alteredMeanwhile',
    table: { database: altered.schema.database, table: altered.schema.table },
  });
}

const countsPerStatement = 50;

async function countTables(run: Run, readView: ReadView, tables: TableInSeal[]): Promise<[TableInSeal, number][]> {
  const counts: [TableInSeal, number][] = [];
  const counted = run.start.input.count === 'none' ? [] : tables.filter(({ strategy }) => strategy.kind !== 'stale');
  // The first reader is the main connection wherever possible, so its count checks what the other connections read.
  const readerOf = ({ schema }: TableInSeal): Session => readView.readersOf(schema)[0];
  for (const session of new Set(counted.map(readerOf))) {
    const own = counted.filter((table) => readerOf(table) === session);
    for (let some; (some = own.splice(0, countsPerStatement)).length > 0;) {
      const list = some.map(
        (table) =>
          `(SELECT ${counterFor(table.statistics.bytes <= 2 ** 18)} FROM ${quoteTable(table.schema)}${whereKept(table.schema)}) AS n`,
      );
      counts.push(...zip(some, (await session.row(`SELECT ${list.join(', ')}`)).map(Number)));
    }
  }
  return counts;
}

/** What one round of the seal works with. */
interface Round {
  /** A random id that keeps this round's receipts apart from those of other rounds and attempts. */
  attempt: string;
  inventory: Inventory;
  follower: Follower;
  maxReadViews: number;
  deadlineMs?: number;
  trusted?: TrustedRound;
}

/** What one round has read in its read view. */
interface RoundReads extends ResolvedTables {
  readView: ReadView;
  dirty: DirtyRanges;
  small: SmallReads;
  counts: Map<TableInSeal, number>;
}

/**
 * One attempt at a run's seal: the step that opens a read view, reads again whatever changed during the copy, and so
 * brings all tables to one instant. This class orders the steps and counts their work.
 */
export class Sealer {
  private readonly space: SpillSpace;
  private follower?: Follower;
  private dirty?: DirtyRanges;
  private small?: SmallReads;
  /** The rows read by rounds that were abandoned. */
  private rowsWasted = 0;
  private locksAllTables = false;

  constructor(
    private readonly run: Run,
    private readonly memory: number,
    private readonly trusted?: TrustedInventory,
  ) {
    this.space = new SpillSpace(run, memory);
  }

  get progress(): JobProgress & { work: Sealed['work'] } {
    const { keys: dirtyKeys = 0, rowsRead: rowsReread = 0 } = this.dirty ?? {};
    const work = { events: this.follower?.events ?? 0, dirtyKeys, rowsReread, bytesSpilled: this.space.bytesWritten };
    const rows = rowsReread + (this.small?.rowsRead ?? 0);
    return { rows, sourceRowsRead: this.rowsWasted + rows, work, ...this.small?.progress };
  }

  /** Runs the seal. It changes no copied part, but returns a summary of the patch jobs that will. */
  async seal(deadlineMs?: number): Promise<PlanSummary> {
    const { loadLimits, signal } = this.run;
    let maxReadViews = Math.max(1, Math.min(loadLimits.parallel, Math.floor(this.memory / memoryPerReadView)));
    for (let round = 1; ;) {
      try {
        return await this.sealOnce(maxReadViews, deadlineMs);
      } catch (error) {
        if (isConnectionLimit(error) && maxReadViews > 1) maxReadViews >>= 1;
        else if (error instanceof UnlockedTableChanged && !this.locksAllTables) this.locksAllTables = true;
        else if (error instanceof WrittenWhileRead && round++ < maxRounds) await sleep(50 * 2 ** round, 0, { signal });
        else throw error;
        this.rowsWasted = this.progress.sourceRowsRead;
        this.dirty = undefined;
        this.small = undefined;
      }
    }
  }

  /** Runs one round. A round opens new read views, and keeps nothing that an earlier round read from the tables. */
  private async sealOnce(maxReadViews: number, deadlineMs?: number): Promise<PlanSummary> {
    const { run } = this;
    const attempt = randomBytes(8).toString('hex');
    const earlier = await readReceipt(run.store, receipts.seal(run.id));
    if (earlier) return earlier.summary;
    const inventory = await recall(run, receipts.inventory(run.id), needReceipt);
    const trusted = this.trusted && new TrustedRound(this.trusted, inventory, this.locksAllTables);
    const follower = (this.follower = await Follower.open(run, inventory, this.space, trusted?.schemaWatch));
    const round: Round = { attempt, inventory, follower, maxReadViews, deadlineMs, trusted };

    const { reads, place } = await withSession(run.server, run.signal, async (session) => {
      const nextFloor = await catchUp(run, session, follower);
      const finder = nextFloor && (await PositionFinder.begin(session, nextFloor));
      const reads = await withReadView(run, session, this.readViewOptions(round, nextFloor), async (readView) => {
        await finder?.follow(follower, readView);
        return this.readChanges(round, session, readView);
      });
      const isAsInventoried =
        follower.strategyChanges.whole.size === 0 && reads.tables.every(({ tableNumber }) => tableNumber !== undefined);
      return { reads, place: { nextFloor, ...(await finder?.finish(reads.readView, isAsInventoried)) } };
    });
    return this.writeReceipts(round, reads, place);
  }

  private readViewOptions(
    { inventory, follower, maxReadViews, deadlineMs, trusted }: Round,
    floor?: Floor,
  ): ReadViewOptions {
    // Without a usable binary log, nothing shows whether the schema has changed.
    if (trusted && !floor) throw new OutdatedInventory();
    return {
      trustedSchema: trusted?.expectedSchema(follower),
      inventory,
      tables: tablesInSeal(inventory, follower.strategyChanges),
      hasManyKeys: follower.keys.spilled.length > 0,
      maxReadViews,
      floor,
      positionSearch: positionSearch(this.run, inventory, trusted !== undefined),
      deadlineMs: deadlineMs ?? deadlineOf(inventory, this.run.loadLimits),
    };
  }

  /** Finds everything that changed up to the read view's instant, reads it, and counts each table's rows. */
  private async readChanges(
    { attempt, inventory, follower, trusted }: Round,
    session: Session,
    readView: ReadView,
  ): Promise<RoundReads> {
    const { run, space, memory } = this;

    await follower.findUnlogged(session);
    trusted?.confirm(follower);
    if (!trusted) assertNoLateMigration(inventory, follower);

    const { tables, notes } = await resolveTables(run, session, inventory, follower, readView);
    const dirty = (this.dirty = new DirtyRanges(run, session, { attempt, space, memory, readView }));
    const nonTransactional = tables.filter(({ schema }) => readView.isNonTransactional(schema));
    const transactional = tables.filter(({ schema }) => !readView.isNonTransactional(schema));
    const counts: [TableInSeal, number][] = [];
    // Non-transactional tables come first, because nothing may write to them until they have been read.
    await readView.readNonTransactional(async () => {
      await dirty.readWhole(nonTransactional);
      counts.push(...(await countTables(run, readView, nonTransactional)));
    });
    await dirty.readWhole(transactional);
    const small = (this.small = new SmallReads(run, session, memory));
    await small.read(transactional, inventory);
    const copied = transactional.filter((table) => !small.results.has(table));
    await dirty.readKeys(copied, follower);
    counts.push(...(await countTables(run, readView, copied)));
    return { readView, tables, notes, dirty, small, counts: new Map(counts) };
  }

  /** Stores this round's result, and makes it the run's seal unless another attempt has finished first. */
  private async writeReceipts(
    { attempt, inventory, follower, trusted }: Round,
    { readView, tables, notes, dirty, small, counts }: RoundReads,
    place: Pick<Sealed, 'nextFloor' | 'gtids' | 'position' | 'replayFrom'>,
  ): Promise<PlanSummary> {
    const { id, store, start } = this.run;
    await small.finish();
    const result = await dirty.finish(inventory);
    const { work } = this.progress;
    const { events, bytesSpilled } = follower.earlier;
    const jobs = packJobs(result.patches, 'range');
    await putReceipt(store, receipts.sealed(id, attempt), {
      instant: instantAfter(readView.instant, start.mirror?.after),
      ceiling: readView.ceiling,
      ...place,
      leftOut: trusted ? inventory.leftOut : namesByGroup(readView.selection.objects),
      objects: readView.objects,
      notes,
      jobs,
      tables: tables.map((table) => ({
        ...result.sealedTable(table),
        schema: table.schema === inventory.tables[table.tableNumber ?? -1]?.schema ? undefined : table.schema,
        count: counts.get(table),
        ...small.results.get(table),
        reason: reasonOf(table.strategy) ?? null,
      })),
      work: { ...work, events: events + work.events, bytesSpilled: bytesSpilled + work.bytesSpilled },
    });
    const summary = { ...summarize(result.patches, jobs), notes };
    const winner = await writeReceiptOnce(store, receipts.seal(id), { attempt, summary });
    return { ...winner.summary, sourceRowsRead: this.progress.sourceRowsRead };
  }
}

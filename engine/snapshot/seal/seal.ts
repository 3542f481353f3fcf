import { randomBytes } from 'node:crypto';
import type { JobProgress, PlanSummary } from '../../../contract/jobs.ts';
import type { Floor } from '../../../contract/manifest.ts';
import { nameKey, type TableName } from '../../../contract/names.ts';
import { takeFloor } from '../../binlog/floor.ts';
import { logEnd, readLogSettings } from '../../binlog/status.ts';
import { Follower } from '../../changes/follower.ts';
import { noteOutage, outageSince } from '../../changes/outage.ts';
import { SpillSpace } from '../../changes/spill.ts';
import { bytesOfTables, isSameDefinition, showCreateTable, type Table } from '../../mysql/schema.ts';
import { withSession, type Session } from '../../mysql/session.ts';
import { quoteTable } from '../../mysql/sql.ts';
import { workKeys } from '../../repository/layout.ts';
import { Throttle } from '../../rows/throttle.ts';
import { packJobs, summarize } from '../../run/jobs.ts';
import { readWork, type Run, type RunTables } from '../../run/run.ts';
import { fixReceipt, readReceipt, toJson } from '../../store/receipts.ts';
import { assertTransactional, notesByReason, serialNotes } from '../inspect/serial.ts';
import { describeSelected } from '../inspect/source-tables.ts';
import { DirtyRanges } from './dirty-ranges.ts';
import { pinned, type View } from './pin.ts';
import { Rereader } from './rereader.ts';
import type { Sealed, SealedTable, SealReceipt } from './sealed.ts';

/** A seal gets ten minutes, and the time to scan its tables at this speed. */
const slowestBytesPerSecond = 5 * 2 ** 20;

/** A table as the view has it. */
interface Viewed {
  table: Table;
  sealed: SealedTable;
  /** Why it is read whole, if it is. */
  reason?: string;
  isStale?: boolean;
}

/** The steps of a run that read the log. */
export class Sealer {
  private readonly attempt = randomBytes(8).toString('hex');
  private readonly space: SpillSpace;
  private follower?: Follower;
  private rereader?: Rereader;
  private dirty?: DirtyRanges;

  constructor(
    private readonly run: Run,
    private readonly memory: number,
  ) {
    this.space = new SpillSpace(run, memory);
  }

  private get work(): Sealed['work'] {
    const [events, dirtyKeys] = [this.follower?.events ?? 0, this.dirty?.keys ?? 0];
    return { events, dirtyKeys, rowsReread: this.rereader?.rowsRead ?? 0, bytesSpilled: this.space.bytesWritten };
  }

  get progress(): JobProgress {
    const { work } = this;
    return { rows: work.rowsReread, sourceRowsRead: work.rowsReread, work };
  }

  /** Follows the log to its end and leaves a checkpoint. Says which tables a refresh must copy afresh. */
  async follow(): Promise<string[]> {
    const { run } = this;
    if (await readReceipt(run.store, workKeys.seal(run.id))) return [];
    const tables = await readWork<RunTables>(run, workKeys.tables(run.id));
    const follower = (this.follower = await Follower.open(run, tables, this.space));
    const end = await withSession(
      run.server,
      run.signal,
      async (session) => (await this.hasLog(session)) && logEnd(session),
    );
    if (end) await follower.followTo(end, true);
    await follower.save();
    return this.recopiedNotes(tables);
  }

  /** Brings every range to one instant, on paper. Returns the patches that carry that out. */
  async seal(deadlineMs?: number): Promise<PlanSummary> {
    const { run, attempt } = this;
    const { id, store, pace, signal } = run;
    const earlier = await readReceipt<SealReceipt>(store, workKeys.seal(id));
    if (earlier) return earlier.summary;
    const tables = await readWork<RunTables>(run, workKeys.tables(id));
    const follower = (this.follower = await Follower.open(run, tables, this.space));
    const bytes = bytesOfTables(tables.tables);
    deadlineMs ??= 600_000 + (1000 * bytes) / Math.min(slowestBytesPerSecond, (pace.maxBytesPerSecond ?? Infinity) / 2);
    const stale = new Set(
      tables.tables.filter((table) => table.isStale).map(({ schema }) => nameKey(schema, tables.ignoreCase)),
    );
    const isStale = (name: TableName): boolean => stale.has(nameKey(name, tables.ignoreCase));

    const outcome = await withSession(run.server, signal, async (session) => {
      await new Throttle(pace, signal, () => {}).beforeRead(session);
      let nextFloor: Floor | undefined;
      if (await this.hasLog(session)) {
        // Most of the log is read before the view opens, to keep that short.
        await follower.followTo(await logEnd(session), true);
        nextFloor = await takeFloor(session, run.start.floor && [run.start.floor]);
      }
      const options = { earlier: tables.tables.map(({ schema }) => schema), isStale, hasLog: !!nextFloor, deadlineMs };
      return { nextFloor, ...(await pinned(run, session, options, (view) => this.readView(session, tables, view))) };
    });
    await this.rereader!.settle();

    const outlines = this.dirty!.outlines(tables);
    const { work } = this;
    work.events += follower.state.events;
    work.bytesSpilled += follower.state.bytesSpilled;
    const sealed: Sealed = { ...outcome, work, jobs: packJobs(outlines, 'range') };
    await store.put(workKeys.sealed(id, attempt), [toJson(sealed)]);
    const summary = { ...summarize(outlines, sealed.jobs), notes: sealed.notes };
    const winner = await fixReceipt<SealReceipt>(store, workKeys.seal(id), { attempt, summary });
    return { ...winner.summary, sourceRowsRead: work.rowsReread };
  }

  /** A log that has stopped being usable may have missed anything. */
  private async hasLog(session: Session): Promise<boolean> {
    const { id, store, start } = this.run;
    const { obstacle } = await readLogSettings(session);
    if (obstacle && start.floor) await noteOutage(store);
    const reason = obstacle ?? (await outageSince(store, id));
    if (reason) this.follower!.giveUp(reason);
    return !obstacle;
  }

  private recopiedNotes({ tables }: RunTables): string[] {
    const recopied = Object.entries(this.follower!.state.recopied);
    return notesByReason(
      'copied afresh',
      recopied.map(([table, reason]) => ({ name: tables[Number(table)]!.schema, reason })),
    );
  }

  private async readView(session: Session, tables: RunTables, view: View): Promise<Omit<Sealed, 'work' | 'jobs'>> {
    const { run } = this;
    const { instant, ceiling, selection } = view;
    if (ceiling) await this.follower!.followTo(ceiling, false);
    const viewed = await this.compare(session, tables, view);
    const serial = viewed.flatMap(({ table, reason }) => (reason ? { table, reason } : []));
    assertTransactional(serial.map(({ table }) => table));
    const present = new Set(selection.tables.map((name) => nameKey(name, tables.ignoreCase)));
    const gone = tables.tables.filter(({ schema }) => !present.has(nameKey(schema, tables.ignoreCase)));
    const notes = [
      ...this.recopiedNotes(tables),
      ...serialNotes(serial, run.pace.maxSerialBytes),
      ...notesByReason(
        'left out',
        gone.map(({ schema }) => ({ name: schema, reason: 'it was dropped or renamed' })),
      ),
    ];

    this.rereader = new Rereader(run, session, this.memory);
    const dirty = (this.dirty = new DirtyRanges(run, session, this.rereader, this.space, this.attempt));
    const keyed = new Map<string, SealedTable>();
    for (const { sealed, reason, isStale } of viewed) {
      if (reason) await dirty.readWhole(sealed);
      else if (!isStale) keyed.set(this.follower!.tag(sealed.place!), sealed);
    }
    await dirty.readKeys(this.follower!.keys, keyed);
    for (const { sealed, isStale } of run.start.input.count === 'none' ? [] : viewed) {
      if (!isStale) sealed.count = Number(await session.value(`SELECT COUNT(*) FROM ${quoteTable(sealed.schema)}`));
    }
    return { instant, ceiling, tables: viewed.map(({ sealed }) => sealed), leftOut: selection.leftOut, notes };
  }

  /** Holds the view's tables against those that the run began with. */
  private async compare(session: Session, { tables, ignoreCase }: RunTables, { selection }: View): Promise<Viewed[]> {
    const places = new Map(tables.map(({ schema }, place) => [nameKey(schema, ignoreCase), place]));
    const viewed: Viewed[] = [];
    for (const name of selection.tables) {
      const place = places.get(nameKey(name, ignoreCase));
      const known = tables[place ?? -1];
      const createTable = known?.isStale ? known.schema.createTable : await showCreateTable(session, name);
      if (known && isSameDefinition(createTable, known.schema.createTable)) {
        const sealed = { place, schema: { ...known.schema, createTable }, reread: {}, patched: [] };
        viewed.push({
          table: known,
          sealed,
          reason: known.serial ?? this.follower!.state.whole[place!],
          isStale: known.isStale,
        });
      } else {
        const table = await describeSelected(session, name, this.run.start.input, ignoreCase);
        const reason = known ? 'its schema changed during the run' : 'it appeared during the run';
        viewed.push({ table, sealed: { schema: table.schema, reread: {}, patched: [] }, reason });
      }
    }
    return viewed.sort((one, other) => other.table.statistics.bytes - one.table.statistics.bytes);
  }
}

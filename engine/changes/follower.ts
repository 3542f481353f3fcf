import { isDeepStrictEqual } from 'node:util';
import { transientError } from '../../contract/errors.ts';
import type { LogPosition } from '../../contract/manifest.ts';
import { beginsTransaction } from '../binlog/events.ts';
import { LogLost, LogReader, type OnEvent, type Place } from '../binlog/log-reader.ts';
import { isBefore, oldest } from '../binlog/position.ts';
import { workKeys } from '../repository/layout.ts';
import type { Run, RunTables } from '../run/run.ts';
import { fixBytes, readReceipt, toJson } from '../store/receipts.ts';
import { Changes, type Marks } from './changes.ts';
import { fieldSeparator, LineSet } from './line-set.ts';
import type { Spill, SpillSpace } from './spill.ts';

/** All that following has found up to a position between two transactions. Each is a receipt, and builds on the last. */
export interface Checkpoint {
  number: number;
  position?: Place;
  spills: Spill[];
  /** By table: why a refresh copies it afresh, from the run's own floor on. */
  recopied: Record<number, string>;
  /** By table: why the seal reads it whole. */
  whole: Record<number, string>;
  prepared: [string, LogPosition][];
  events: number;
  bytesSpilled: number;
}

const checkpointEveryMs = 30_000;
/** Reading the clock for each small transaction would slow following down. */
const eventsPerClock = 100;
const nothingLeft = transientError('Every table is dirty, so the rest of the log does not matter.');

export async function readCheckpoint({ id, store }: Run): Promise<Checkpoint> {
  const number = (await store.list(workKeys.checkpoints(id))).length;
  const last =
    number > 0 ? await readReceipt<Checkpoint>(store, `${workKeys.checkpoints(id)}/${number}.json`) : undefined;
  return last ?? { number: 0, spills: [], recopied: {}, whole: {}, prepared: [], events: 0, bytesSpilled: 0 };
}

/** Gathers a run's dirty keys from the log. */
export class Follower implements Marks {
  readonly floors: (LogPosition | undefined)[];
  readonly prepared: Map<string, LogPosition>;
  /** Each line is a table's `tag` and a key. */
  readonly keys: LineSet;

  private readonly reader?: LogReader;
  private readonly changes?: Changes;
  private followed: number;
  private eventsAtClock = 0;
  private tags: string[];
  private saved: { at: number; position?: Place; spills: number; marks: number };

  private constructor(
    private readonly run: Run,
    tables: RunTables,
    private readonly space: SpillSpace,
    readonly state: Checkpoint,
  ) {
    this.floors = tables.tables.map(({ floor }, table) => {
      if (table in state.whole) return undefined;
      return table in state.recopied ? run.start.floor : floor;
    });
    this.tags = tables.tables.map((_, table) => this.tag(table) + fieldSeparator);
    this.prepared = new Map(state.prepared);
    this.keys = new LineSet(space, state.spills);
    const floors = this.floors.filter((floor) => floor !== undefined);
    this.followed = floors.length;
    if (floors.length > 0) {
      this.reader = new LogReader(run, state.position ?? oldest(floors));
      this.changes = new Changes(tables, this.reader.position, this);
    }
    this.saved = this.marksNow();
  }

  /** Goes on from the last checkpoint. */
  static async open(run: Run, tables: RunTables, space: SpillSpace): Promise<Follower> {
    return new Follower(run, tables, space, await readCheckpoint(run));
  }

  /** Those read by this attempt. */
  get events(): number {
    return this.changes?.events ?? 0;
  }

  /** Keys from before a table was copied afresh have another tag, because they may be of another schema. */
  tag(table: number): string {
    return table in this.state.recopied ? `${table}+` : `${table}`;
  }

  key(table: number, key: string): void {
    this.keys.add(this.tags[table]!, key);
  }

  whole(table: number, reason: string): void {
    const { floor } = this.run.start;
    if (isBefore(this.reader!.position, floor!)) {
      if (!isBefore(this.floors[table]!, floor!)) return;
      this.state.recopied[table] = reason;
      this.floors[table] = floor;
      this.tags[table] = this.tag(table) + fieldSeparator;
    } else {
      this.state.whole[table] = reason;
      this.floors[table] = undefined;
      this.followed--;
    }
  }

  pause(): Promise<void> | undefined {
    if (this.followed === 0) throw nothingLeft;
    return this.keys.isFull ? this.keys.spill() : undefined;
  }

  /** With `saves`, it leaves a checkpoint after each spill, and now and then. */
  async followTo(until: LogPosition, saves: boolean): Promise<void> {
    const { reader, changes } = this;
    if (!reader || !changes) return;
    const saving: OnEvent = (type, body) =>
      beginsTransaction(type) && this.isDue(reader) ? this.save() : changes.onEvent(type, body);
    while (this.followed > 0) {
      try {
        return await reader.readTo(until, saves ? saving : changes.onEvent);
      } catch (error) {
        if (error === nothingLeft) return;
        if (!(error instanceof LogLost)) throw error;
        this.lose(error.reason);
      }
    }
  }

  private isDue({ position }: LogReader): boolean {
    // A read cannot begin past 4 GB.
    if (position.offset >= 2 ** 32) return false;
    if (this.keys.spills.length > this.saved.spills) return true;
    if (this.events < this.eventsAtClock + eventsPerClock) return false;
    this.eventsAtClock = this.events;
    return performance.now() > this.saved.at + checkpointEveryMs;
  }

  /** For a log that is of no more use. */
  giveUp(reason: string): void {
    while (this.followed > 0) this.lose(reason);
  }

  /** What is lost before the run's own floor costs a fresh copy, and the log may still serve from there on. */
  private lose(reason: string): void {
    this.floors.forEach((floor, table) => floor && this.whole(table, reason));
    const { position } = this.reader!;
    if (isBefore(position, this.run.start.floor!)) Object.assign(position, this.run.start.floor);
  }

  async save(): Promise<void> {
    const { id, store } = this.run;
    if (isDeepStrictEqual({ ...this.marksNow(), at: 0 }, { ...this.saved, at: 0 })) return;
    await this.keys.spill();
    const { state } = this;
    const bytes = toJson({
      ...{ ...state, number: ++state.number, position: this.reader?.position, prepared: [...this.prepared] },
      ...{ events: state.events + this.events, bytesSpilled: state.bytesSpilled + this.space.bytesWritten },
    } satisfies Checkpoint);
    const winner = await fixBytes(store, `${workKeys.checkpoints(id)}/${state.number}.json`, bytes);
    if (!winner.equals(bytes)) throw transientError('Another attempt has followed the log further.');
    this.saved = this.marksNow();
  }

  private marksNow(): Follower['saved'] {
    const marks = Object.keys(this.state.recopied).length + Object.keys(this.state.whole).length;
    return {
      at: performance.now(),
      position: this.reader && { ...this.reader.position },
      spills: this.keys.spills.length,
      marks,
    };
  }
}

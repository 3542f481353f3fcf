import type { LogPosition } from '../../contract/manifest.ts';
import { nameKey, tableLabel, type TableName } from '../../contract/names.ts';
import { Cursor, eventTypes, harmlessTypes, rowsKinds, type RowsKind } from '../binlog/events.ts';
import type { OnEvent } from '../binlog/log-reader.ts';
import { eventsOfPayload } from '../binlog/payload.ts';
import { isBefore } from '../binlog/position.ts';
import { effectOf, isBegin, readStatement, type Statement } from '../binlog/statements.ts';
import { readTableMap } from '../binlog/table-map.ts';
import type { Table } from '../mysql/schema.ts';
import type { Cascade } from '../run/run.ts';
import { CascadeGraph } from './cascades.ts';
import { RowChanges, type Unpinned } from './row-changes.ts';

export interface Watch {
  tables: Table[];
  cascades: Cascade[];
  ignoreCase: boolean;
}

/** Whoever wants to know what the log makes dirty. Tables go by their place in the watch's list. */
export interface Marks {
  /** For each table: from where its changes count. Unset if none does. */
  floors: (LogPosition | undefined)[];
  /** Where each XA transaction that is still open was prepared. */
  prepared: Map<string, LogPosition>;
  key(table: number, key: string): void;
  whole(table: number, reason: string): void;
  /** Called after each event. A promise holds the next one back. */
  pause(): Promise<void> | undefined;
}

interface Mapped {
  /** The table map that this was made from, since the server uses an id again for another table. */
  bytes: Buffer;
  name: TableName;
  table?: number;
  rows?: RowChanges;
}

const tableIdBytes = 6;
const maxMapped = 50_000;

/** Says what each event of the log makes dirty. What it cannot pin to keys makes whole tables dirty. */
export class Changes {
  events = 0;
  private readonly places: Map<string, number>;
  private readonly graph: CascadeGraph;
  private readonly reached = new Map<Cascade, string[]>();
  private readonly mapped = new Map<number, Mapped>();

  /** `position` is the reader's own, which moves. */
  constructor(
    private readonly watch: Watch,
    private readonly position: LogPosition,
    private readonly marks: Marks,
  ) {
    this.places = new Map(watch.tables.map(({ schema }, table) => [nameKey(schema, watch.ignoreCase), table]));
    this.graph = new CascadeGraph(watch.cascades, watch.ignoreCase);
  }

  readonly onEvent: OnEvent = (type, body) => {
    if (type !== eventTypes.payload) return (this.read(type, body), this.marks.pause());
    const copy = Buffer.from(body.take(body.end - body.at));
    return this.readAll(eventsOfPayload(new Cursor(copy, 0, copy.length)));
  };

  private readAll(events: Iterator<[number, Cursor], void>): Promise<void> | undefined {
    for (;;) {
      try {
        const { done, value } = events.next();
        if (done) return undefined;
        this.read(...value);
      } catch {
        this.everything('the log has a compressed transaction that cannot be decoded');
      }
      const wait = this.marks.pause();
      if (wait) return wait.then(() => this.readAll(events));
    }
  }

  private read(type: number, body: Cursor): void {
    this.events++;
    if (harmlessTypes.has(type)) return;
    try {
      if (type === eventTypes.query && isBegin(body)) return;
      const kind = rowsKinds.get(type);
      if (kind) this.readRows(kind, body);
      else if (type === eventTypes.tableMap) this.readMap(body);
      else if (type === eventTypes.query) this.judge(readStatement(body, false));
      else if (type === eventTypes.compressedQuery) this.judge(readStatement(body, true));
      else this.everything(`the log has an event of type ${type}, which can change any table`);
    } catch {
      this.everything(`the log has an event of type ${type} that cannot be decoded`);
    }
  }

  private readMap(body: Cursor): void {
    const id = body.whole(tableIdBytes);
    body.at += 2;
    if (body.restIs(this.mapped.get(id)?.bytes)) return;
    const bytes = Buffer.from(body.data.subarray(body.at, body.end));
    const { columns, ...name } = readTableMap(body);
    const table = this.places.get(nameKey(name, this.watch.ignoreCase));
    const cascades = this.graph.from(name);
    const isWatched = table !== undefined || cascades.length > 0;
    const rows = isWatched ? new RowChanges(columns, this.watch.tables[table ?? -1], cascades) : undefined;
    // The oldest goes, which no statement under way has.
    this.mapped.delete(this.mapped.size >= maxMapped ? this.mapped.keys().next().value! : id);
    this.mapped.set(id, { bytes, name, table, rows });
  }

  private readRows(kind: RowsKind, body: Cursor): void {
    const { table, rows } = this.mapped.get(body.whole(tableIdBytes))!;
    if (!rows) return;
    body.at += 2;
    const onKey = this.counts(table) ? (key: string): void => this.marks.key(table, key) : undefined;
    const unpinned: Unpinned = rows.read(kind, body, onKey);
    if (unpinned.reason) this.whole(table, unpinned.reason);
    for (const cascade of unpinned.cascades) this.follow(cascade, `a change to ${tableLabel(cascade.parent)}`);
  }

  private judge(statement: Statement): void {
    const effect = effectOf(statement);
    const { prepared, floors } = this.marks;
    if (effect.kind === 'anything') return this.everything('a write was logged as a statement, not as rows');
    if (effect.kind === 'names') return effect.names.forEach((name) => this.redefine(name));
    const preparedAt = prepared.get(effect.xid);
    prepared.delete(effect.xid);
    if (effect.kind === 'prepare') prepared.set(effect.xid, { ...this.position });
    if (effect.kind !== 'commit') return;
    floors.forEach((floor, table) => {
      if (floor && (!preparedAt || isBefore(preparedAt, floor))) {
        this.whole(table, 'an XA transaction was prepared before the run and committed during it');
      }
    });
  }

  private redefine({ database, table }: { database: string; table?: string }): void {
    const { tables, cascades, ignoreCase } = this.watch;
    const keyOf = (name: TableName): string =>
      nameKey({ ...name, table: table === undefined ? '' : name.table }, ignoreCase);
    const named = keyOf({ database, table: table ?? '' });
    const places =
      table === undefined
        ? [...tables.keys()].filter((place) => keyOf(tables[place]!.schema) === named)
        : [this.places.get(named)];
    for (const place of places) this.whole(place, 'a DDL changed it');
    // It may have changed what cascades into an ancestor, too.
    for (const cascade of cascades) {
      if (keyOf(cascade.parent) === named) this.follow(cascade, `a DDL on ${tableLabel(cascade.parent)}`);
    }
  }

  private follow(cascade: Cascade, cause: string): void {
    if (!this.reached.has(cascade)) this.reached.set(cascade, this.graph.reach(cascade));
    for (const key of this.reached.get(cascade)!) this.whole(this.places.get(key), `${cause} may have cascaded to it`);
  }

  private counts(table: number | undefined): table is number {
    const floor = table === undefined ? undefined : this.marks.floors[table];
    return floor !== undefined && !isBefore(this.position, floor);
  }

  private whole(table: number | undefined, reason: string): void {
    if (this.counts(table)) this.marks.whole(table, reason);
  }

  private everything(reason: string): void {
    for (const table of this.watch.tables.keys()) this.whole(table, reason);
  }
}

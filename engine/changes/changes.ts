import type { LogPosition } from '../../contract/manifest.ts';
import { nameKey, type TableName } from '../../contract/names.ts';
import type { Reason } from '../../contract/reasons.ts';
import { Cursor, eventTypes, harmlessTypes, rowsKinds, statementTypes, type RowsKind } from '../binlog/events.ts';
import type { LogReader, OnEvent } from '../binlog/log-reader.ts';
import { eventsOfPayload } from '../binlog/payload.ts';
import { isBefore } from '../binlog/position.ts';
import { isBegin, readStatement, type Statement } from '../binlog/query-event.ts';
import { effectOf } from '../binlog/statements.ts';
import { readTableMap } from '../binlog/table-map.ts';
import { kindOf } from '../binlog/writes.ts';
import type { Cascade, Checkpoint, Removal } from '../run/receipts.ts';
import { CascadeGraph, countsAt, obstacleTo, type Edge, type Watched } from './cascade-graph.ts';
import type { Fired, ValueMarks } from './parent-changes.ts';
import { RowChanges } from './row-changes.ts';

export interface Watch<Marked extends Watched> {
  tables: readonly Marked[];
  cascades: Cascade[];
  ignoreCase: boolean;
  start: { server: { version: string } };
  /** The XA transactions that were open where reading begins, and where each was prepared. */
  prepared?: Checkpoint['prepared'];
}

/** Whoever wants to know what the log makes dirty. */
export interface Marks<Marked> {
  key(table: Marked, key: string): void;
  whole(table: Marked, reason: Reason): void;
  /** Without it, every table that a cascade can reach is dirty as a whole. */
  values?: ValueMarks & { fired(edge: number, removal: Removal, at: LogPosition): void };
  /** A statement may have moved rows between these tables. */
  swapped?(names: TableName[]): void;
  /** Called after each event. A promise holds the next one back. */
  pause(): Promise<void> | undefined;
}

interface Mapped<Marked extends Watched> {
  /** The table map that this was made from, since the server uses an id again for another table. */
  bytes: Buffer;
  table?: Marked;
  rows?: RowChanges<Marked>;
}

const tableIdBytes = 6;
const maxMapped = 50_000;
/** USE_SQL_FOREIGN_KEY_F, among the flags of a row event. Before MySQL 9.6 the bit had no agreed meaning. */
const cascadesLogged = 0x10;

/** Says what each event of the log makes dirty. What it cannot pin to keys makes whole tables dirty. */
export class Changes<Marked extends Watched> {
  events = 0;
  readonly graph: CascadeGraph<Marked>;
  private readonly byName: Map<string, Marked>;
  private readonly mayLogCascades: boolean;
  private readonly mapped = new Map<number, Mapped<Marked>>();
  private readonly prepared: Map<string, LogPosition>;
  /** The XA transaction whose statements ended last. */
  private endedXid = '';

  constructor(
    private readonly watch: Watch<Marked>,
    private readonly reader: Pick<LogReader, 'position'>,
    private readonly marks: Marks<Marked>,
  ) {
    this.byName = new Map(watch.tables.map((table) => [nameKey(table.schema, watch.ignoreCase), table]));
    this.graph = new CascadeGraph(watch.cascades, watch.tables, watch.ignoreCase);
    this.mayLogCascades = /^(9\.([6-9]|\d\d)|[1-9]\d\.\d+)\.(?!.*MariaDB)/.test(watch.start.server.version);
    this.prepared = new Map(watch.prepared);
  }

  get stillPrepared(): Checkpoint['prepared'] {
    return [...this.prepared];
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
        this.everything({ code: 'undecodablePayload' });
      }
      const wait = this.marks.pause();
      if (wait) return wait.then(() => this.readAll(events));
    }
  }

  private read(type: number, body: Cursor): void {
    this.events++;
    // XA COMMIT ... ONE PHASE is logged as a prepare event whose first byte says so, and no commit follows.
    if (type === eventTypes.xaPrepare && body.data[body.at] === 1) this.prepared.delete(this.endedXid);
    if (harmlessTypes.has(type)) return;
    try {
      if (type === eventTypes.query && isBegin(body)) return;
      const kind = rowsKinds.get(type);
      if (kind) this.readRows(kind, body);
      else if (type === eventTypes.tableMap) this.readMap(body);
      else if (statementTypes.has(type)) this.judge(readStatement(body, type));
      else this.everything({ code: 'unknownEvent', type });
    } catch {
      this.everything({ code: 'undecodableEvent', type });
    }
  }

  private readMap(body: Cursor): void {
    const id = body.whole(tableIdBytes);
    body.at += 2;
    if (body.restIs(this.mapped.get(id)?.bytes)) return;
    const bytes = Buffer.from(body.data.subarray(body.at, body.end));
    const { columns, ...name } = readTableMap(body);
    const named = this.byName.get(nameKey(name, this.watch.ignoreCase));
    const table = named?.schema.schemaOnly ? undefined : named;
    const lists = this.graph.listsOf(name);
    const rows = table || lists.length > 0 ? new RowChanges(columns, table, lists) : undefined;
    // The oldest goes, which no statement under way has.
    const [evicted = id] = this.mapped.size >= maxMapped ? this.mapped.keys() : [];
    this.mapped.delete(evicted);
    this.mapped.set(id, { bytes, table, rows });
  }

  private readRows(kind: RowsKind, body: Cursor): void {
    const mapped = this.mapped.get(body.whole(tableIdBytes));
    if (!mapped) throw new RangeError();
    const { table, rows } = mapped;
    if (!rows) return;
    const areCascadesLogged = (body.whole(2) & cascadesLogged) !== 0 && this.mayLogCascades;
    const onKey = this.counts(table) ? (key: string): void => this.marks.key(table, key) : undefined;
    const { reason, fired } = rows.read(kind, body, { onKey, values: this.marks.values, areCascadesLogged });
    if (reason) this.whole(table, reason);
    for (const one of fired) this.cascade(one);
  }

  /** The seal finds by value the rows that this changed, wherever that can be done. */
  private cascade({ list, removal, isKnown }: Fired<Marked>): void {
    const { values } = this.marks;
    for (const edge of list.edges) {
      const hits = this.graph.spread(edge, removal);
      if (isKnown && hits.length > 0) values?.fired(edge.number, removal, this.reader.position);
      for (const hit of hits) {
        if (!this.counts(hit.edge.to) || hit.edge.to.schema.schemaOnly) continue;
        const reason = isKnown && values ? obstacleTo(hit) : ({ code: 'parentChanged', parent: edge.parent } as const);
        if (reason) this.whole(hit.edge.to, reason);
      }
    }
  }

  private judge(statement: Statement): void {
    const effect = effectOf(statement);
    if (effect.kind === 'anything') {
      return this.everything({ code: 'unboundedStatement', kind: kindOf(statement), database: statement.database });
    }
    if (effect.kind === 'write') {
      const reason: Reason = { code: 'statementWrite', kind: kindOf(statement), databases: effect.databases };
      return effect.databases.forEach((database) => this.redefine({ database }, reason));
    }
    if (effect.kind === 'names') {
      const tables = effect.names.flatMap(({ database, table }) => (table === undefined ? [] : { database, table }));
      if (/\b(RENAME|EXCHANGE)\b/i.test(statement.text ?? '')) this.marks.swapped?.(tables);
      return effect.names.forEach((name) => this.redefine(name));
    }
    const preparedAt = this.prepared.get(effect.xid);
    this.prepared.delete(effect.xid);
    if (effect.kind === 'prepare') this.prepared.set((this.endedXid = effect.xid), { ...this.reader.position });
    if (effect.kind !== 'commit') return;
    for (const table of this.watch.tables) {
      if (table.floor && (!preparedAt || isBefore(preparedAt, table.floor))) this.whole(table, { code: 'earlierXa' });
    }
  }

  private redefine({ database, table }: { database: string; table?: string }, reason?: Reason): void {
    const { tables, ignoreCase } = this.watch;
    const keyOf = (name: TableName): string =>
      nameKey({ ...name, table: table === undefined ? '' : name.table }, ignoreCase);
    const named = keyOf({ database, table: table ?? '' });
    const redefined =
      table === undefined ? tables.filter(({ schema }) => keyOf(schema) === named) : [this.byName.get(named)];
    for (const one of redefined) this.whole(one, reason ?? { code: 'redefined' });
    // It may have changed what cascades into an ancestor, too.
    for (const edge of this.graph.edges.filter(({ parent }) => keyOf(parent) === named)) {
      this.follow(edge, reason ?? { code: 'parentRedefined', parent: edge.parent });
    }
  }

  private follow(edge: Edge<Marked>, reason: Reason): void {
    for (const hit of this.graph.reach(edge)) this.whole(hit.edge.to, reason);
  }

  private counts(table: Marked | undefined): table is Marked {
    return countsAt(table, this.reader.position);
  }

  private whole(table: Marked | undefined, reason: Reason): void {
    if (this.counts(table)) this.marks.whole(table, reason);
  }

  private everything(reason: Reason): void {
    for (const table of this.watch.tables) this.whole(table, reason);
  }
}

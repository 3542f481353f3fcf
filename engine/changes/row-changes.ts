import type { Reason } from '../../contract/reasons.ts';
import type { Cursor, RowsKind } from '../binlog/events.ts';
import { RowImages } from '../binlog/row-images.ts';
import type { LoggedColumn } from '../binlog/table-map.ts';
import type { Table } from '../mysql/schema.ts';
import type { Referenced, Watched } from './cascade-graph.ts';
import { followedKey } from './followed-key.ts';
import { isInDoubt, keyIn, readersFor, type ColumnReader } from './logged-row.ts';
import { ParentChanges, type Fired, type ValueMarks } from './parent-changes.ts';

/** What an event changed besides the keys that it names. */
export interface Unpinned<Marked> {
  /** Why the table itself is dirty as a whole, if it is. */
  reason?: Reason;
  fired: Fired<Marked>[];
}

type OnKey = (key: string) => void;

export interface RowOptions {
  /** Without it, only cascades are looked for. */
  onKey?: OnKey;
  values?: ValueMarks;
  /** Whether the log has the rows that the event cascaded to. */
  areCascadesLogged: boolean;
}

const misfit: Reason = { code: 'rowsMisfit' };

function keyReaders({ schema, columnNames }: Table, columns: LoggedColumn[] = []): ColumnReader[] | Reason {
  const key = followedKey(schema);
  if (!Array.isArray(key)) return key;
  const schemas = key.map((column) => column.schema);
  const ordinals = schemas.map(({ name }) => columnNames.indexOf(name));
  // The server's own hidden columns come last.
  return (columns.length >= columnNames.length && readersFor(schemas, ordinals, columns)) || misfit;
}

/** Finds the keys, and what sets off cascades, in the row events under one table map. No other value is decoded. */
export class RowChanges<Marked extends Watched> {
  private readonly images?: RowImages;
  private readonly key: ColumnReader[] | Reason;
  private readonly lists: ParentChanges<Marked>[];

  /** `table` is unset for an ancestor that is not in the snapshot. */
  constructor(columns: LoggedColumn[] | undefined, table: Table | undefined, lists: Referenced<Marked>[]) {
    this.images = columns && new RowImages(columns);
    this.key = table ? keyReaders(table, columns) : [];
    this.lists = lists.map((list) => new ParentChanges(list, columns));
  }

  read(kind: RowsKind, body: Cursor, { onKey, values, areCascadesLogged }: RowOptions): Unpinned<Marked> {
    const { images, key } = this;
    let reason = Array.isArray(key) ? undefined : key;
    const lists = this.lists.filter((list) => list.begin(kind, areCascadesLogged, values));
    if (lists.length === 0 && (!onKey || reason)) return { reason, fired: [] };
    try {
      if (!images) throw new RangeError();
      images.forEach(kind, body, (data) => {
        for (const list of lists) list.readRow(images, kind, data);
        if (onKey && Array.isArray(key) && !readKeys(key, images, kind, data, onKey))
          reason = { code: 'keyIncomplete' };
      });
    } catch {
      reason = misfit;
      for (const list of lists) list.lose();
    }
    return { reason, fired: lists.flatMap((list) => list.end()) };
  }
}

/** Reports the key of the row at hand, and its new one if it has moved. False if the log does not tell them. */
function readKeys(key: ColumnReader[], images: RowImages, kind: RowsKind, data: Buffer, onKey: OnKey): boolean {
  const { before, after } = images;
  let hasMoved = false;
  for (const { ordinal } of key) {
    if (isInDoubt(images, kind, ordinal)) return false;
    hasMoved ||= kind.change === 'update' && images.hasChanged(data, ordinal);
  }
  const first = keyIn(key, data, kind.change === 'insert' ? after : before);
  const second = hasMoved ? keyIn(key, data, after, before) : first;
  if (first === undefined || second === undefined) return false;
  onKey(first);
  if (hasMoved) onKey(second);
  return true;
}

import type { Reason } from '../../contract/reasons.ts';
import type { Cursor, RowsKind } from '../binlog/events.ts';
import { absent, RowImages, type Image } from '../binlog/row-images.ts';
import type { LoggedColumn } from '../binlog/table-map.ts';
import type { ReadLogged } from '../columns/logged-values.ts';
import type { Table } from '../mysql/schema.ts';
import type { Cascade } from '../run/receipts.ts';
import { followedKey, valueSeparator } from './followed-key.ts';

/** What an event changed besides the keys that it names. */
export interface Unpinned {
  /** Why the table itself is dirty as a whole, if it is. */
  reason?: Reason;
  cascades: Cascade[];
}

type OnKey = (key: string) => void;

interface LoggedKeyColumn {
  ordinal: number;
  read: ReadLogged;
}

/** A statement must be able to hold many keys. */
const maxKeyLength = 2 ** 16;
const misfit: Reason = { code: 'rowsMisfit' };

function loggedKeyColumns({ schema, columnNames }: Table, columns: LoggedColumn[] = []): LoggedKeyColumn[] | Reason {
  const key = followedKey(schema);
  if (!Array.isArray(key)) return key;
  const inLog = key.map(({ schema: { name }, logged }) => ({ ordinal: columnNames.indexOf(name), ...logged }));
  // The server's own hidden columns come last.
  const fits =
    columns.length >= columnNames.length &&
    inLog.every(({ ordinal, codes }) => codes.some((code) => code === columns[ordinal]?.code));
  return fits ? inLog : misfit;
}

/** Finds the keys, and what sets off cascades, in the row events under one table map. No other value is decoded. */
export class RowChanges {
  private readonly images?: RowImages;
  private readonly key: LoggedKeyColumn[] | Reason;
  private readonly onDelete: Cascade[];
  private readonly onUpdate: Cascade[];

  /** `table` is unset for an ancestor that is not in the snapshot. */
  constructor(columns: LoggedColumn[] | undefined, table: Table | undefined, cascades: Cascade[]) {
    this.images = columns && new RowImages(columns);
    this.key = table ? loggedKeyColumns(table, columns) : [];
    this.onDelete = cascades.filter((cascade) => cascade.onDelete);
    this.onUpdate = cascades.filter((cascade) => cascade.onUpdate.length > 0 || cascade.isVersioned);
  }

  /** Without `onKey`, only cascades are looked for. */
  read(kind: RowsKind, body: Cursor, onKey?: OnKey): Unpinned {
    const { images, key } = this;
    const isUpdate = kind.change === 'update';
    const found: Unpinned = {
      reason: Array.isArray(key) ? undefined : key,
      cascades: kind.change === 'delete' ? this.onDelete : [],
    };
    const watched = isUpdate ? this.onUpdate : [];
    if (watched.length === 0 && (!onKey || found.reason)) return found;
    const undecoded = (): Unpinned => ({ reason: misfit, cascades: isUpdate ? watched : found.cascades });
    if (!images) return undecoded();
    try {
      images.forEach(kind, body, (data) => {
        for (const cascade of watched) {
          if (!found.cascades.includes(cascade) && fires(cascade, images, kind, data)) found.cascades.push(cascade);
        }
        if (!onKey || !Array.isArray(key) || readKeys(key, images, kind, data, onKey)) return;
        found.reason = { code: 'keyIncomplete' };
      });
      return found;
    } catch {
      return undecoded();
    }
  }
}

/** Only MariaDB writes this version of an update. Its minimal images omit what a trigger or a default has changed. */
const isInDoubt = ({ after }: RowImages, kind: RowsKind, ordinal: number): boolean =>
  kind.change === 'update' && !kind.hasExtra && after.starts[ordinal] === absent;

const fires = ({ isVersioned, onUpdate }: Cascade, images: RowImages, kind: RowsKind, data: Buffer): boolean =>
  isVersioned || onUpdate.some((ordinal) => isInDoubt(images, kind, ordinal) || images.hasChanged(data, ordinal));

/** Reports the key of the row at hand, and its new one if it has moved. False if the log does not tell them. */
function readKeys(key: LoggedKeyColumn[], images: RowImages, kind: RowsKind, data: Buffer, onKey: OnKey): boolean {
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

/** A minimal after-image leaves out the columns that stay as they were `earlier`. */
function keyIn(key: LoggedKeyColumn[], data: Buffer, image: Image, earlier = image): string | undefined {
  let text: string | undefined;
  for (const { ordinal, read } of key) {
    const value = (image.starts[ordinal] === absent ? earlier : image).textOf(data, ordinal, read);
    if (value === undefined) return undefined;
    text = text === undefined ? value : text + valueSeparator + value;
  }
  return text !== undefined && text.length <= maxKeyLength ? text : undefined;
}

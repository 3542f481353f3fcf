import { inflateSync } from 'node:zlib';

/**
 * The types of the log's events that rangesnap knows, after the servers' `Log_event_type`. Any other can change any
 * table.
 */
export const eventTypes = {
  query: 2,
  stop: 3,
  rotate: 4,
  intvar: 5,
  appendBlock: 9,
  deleteFile: 11,
  rand: 13,
  userVar: 14,
  /** FORMAT_DESCRIPTION_EVENT */
  format: 15,
  xid: 16,
  beginLoadQuery: 17,
  executeLoadQuery: 18,
  tableMap: 19,
  writeRowsV1: 23,
  updateRowsV1: 24,
  deleteRowsV1: 25,
  heartbeat: 27,
  ignorable: 28,
  rowsQuery: 29,
  writeRows: 30,
  updateRows: 31,
  deleteRows: 32,
  gtid: 33,
  anonymousGtid: 34,
  previousGtids: 35,
  transactionContext: 36,
  viewChange: 37,
  xaPrepare: 38,
  partialUpdateRows: 39,
  /** TRANSACTION_PAYLOAD_EVENT */
  payload: 40,
  heartbeatV2: 41,
  gtidTagged: 42,

  // The rest are MariaDB's.
  annotateRows: 160,
  binlogCheckpoint: 161,
  /** GTID_EVENT */
  mariadbGtid: 162,
  gtidList: 163,
  startEncryption: 164,
  /** QUERY_COMPRESSED_EVENT */
  compressedQuery: 165,
  writeRowsCompressedV1: 166,
  updateRowsCompressedV1: 167,
  deleteRowsCompressedV1: 168,
  writeRowsCompressed: 169,
  updateRowsCompressed: 170,
  deleteRowsCompressed: 171,
} as const;

/** The three kinds of GTID event, and the anonymous one. Each begins a transaction. */
export const beginsTransaction = (type: number): boolean =>
  type === eventTypes.anonymousGtid ||
  type === eventTypes.gtid ||
  type === eventTypes.gtidTagged ||
  type === eventTypes.mariadbGtid;

/** Events that change no row. */
export const harmlessTypes = new Set<number>([
  // Of the log itself.
  ...[eventTypes.format, eventTypes.rotate, eventTypes.stop, eventTypes.heartbeat, eventTypes.heartbeatV2],
  ...[eventTypes.previousGtids, eventTypes.gtidList, eventTypes.binlogCheckpoint, eventTypes.startEncryption],
  // Around a transaction.
  ...[eventTypes.gtid, eventTypes.anonymousGtid, eventTypes.gtidTagged, eventTypes.mariadbGtid],
  ...[eventTypes.xid, eventTypes.xaPrepare, eventTypes.transactionContext, eventTypes.viewChange],
  // Context for a statement that is judged by itself, and remarks.
  ...[eventTypes.intvar, eventTypes.rand, eventTypes.userVar],
  ...[eventTypes.beginLoadQuery, eventTypes.appendBlock, eventTypes.deleteFile],
  ...[eventTypes.rowsQuery, eventTypes.annotateRows, eventTypes.ignorable],
]);

/** Events that hold a statement. */
export const statementTypes = new Set<number>([
  eventTypes.query,
  eventTypes.compressedQuery,
  eventTypes.executeLoadQuery,
]);

export interface RowsKind {
  change: 'insert' | 'update' | 'delete';
  /** Version 2 has extra data after its flags. */
  hasExtra: boolean;
  isCompressed?: boolean;
  /** An update whose after-images may hold differences of JSON values. */
  isPartial?: boolean;
}

export const rowsKinds = new Map<number, RowsKind>([
  [eventTypes.writeRowsV1, { change: 'insert', hasExtra: false }],
  [eventTypes.updateRowsV1, { change: 'update', hasExtra: false }],
  [eventTypes.deleteRowsV1, { change: 'delete', hasExtra: false }],
  [eventTypes.writeRows, { change: 'insert', hasExtra: true }],
  [eventTypes.updateRows, { change: 'update', hasExtra: true }],
  [eventTypes.deleteRows, { change: 'delete', hasExtra: true }],
  [eventTypes.writeRowsCompressedV1, { change: 'insert', hasExtra: false, isCompressed: true }],
  [eventTypes.updateRowsCompressedV1, { change: 'update', hasExtra: false, isCompressed: true }],
  [eventTypes.deleteRowsCompressedV1, { change: 'delete', hasExtra: false, isCompressed: true }],
  [eventTypes.writeRowsCompressed, { change: 'insert', hasExtra: true, isCompressed: true }],
  [eventTypes.updateRowsCompressed, { change: 'update', hasExtra: true, isCompressed: true }],
  [eventTypes.deleteRowsCompressed, { change: 'delete', hasExtra: true, isCompressed: true }],
  [eventTypes.partialUpdateRows, { change: 'update', hasExtra: true, isPartial: true }],
]);

/** Timestamp (4), type (1), server id (4), size (4), the position of the next event (4), flags (2). */
export const headerLength = 19;

const flagsAt = 17;
/** LOG_EVENT_IGNORABLE_F: a reader that does not know the event's type may skip it. Aurora's own events have it. */
const ignorableFlag = 0x80;
const knownTypes = new Set<number>(Object.values(eventTypes));

/** The type of the event that begins here. An unknown one that says it may be skipped counts as `ignorable`. */
export function typeAt(data: Buffer, start: number): number {
  const type = data.readUInt8(start + 4);
  return data.readUInt8(start + flagsAt) & ignorableFlag && !knownTypes.has(type) ? eventTypes.ignorable : type;
}

/** Reads on through one event. Whoever holds it checks that it ended where the event does. */
export class Cursor {
  constructor(
    readonly data: Buffer,
    public at: number,
    readonly end: number,
  ) {}

  whole(bytes: number): number {
    return this.data.readUIntLE((this.at += bytes) - bytes, bytes);
  }

  /** The protocol's integer of varying length. */
  packed(): number {
    const first = this.data[this.at++];
    if (first === undefined) throw new RangeError();
    if (first < 0xfb) return first;
    if (first < 0xfe) return this.whole(first === 0xfc ? 2 : 3);
    return this.whole(6) + this.whole(2) * 2 ** 48;
  }

  take(length: number): Buffer {
    return this.data.subarray(this.at, (this.at += length));
  }

  /** For a few bytes, this is faster than a call to `compare`. */
  restIs(bytes: Buffer | undefined): boolean {
    const { data, at } = this;
    if (bytes?.length !== this.end - at) return false;
    for (let index = 0; index < bytes.length; index++) if (bytes[index] !== data[at + index]) return false;
    return true;
  }

  /** The rest of one of MariaDB's compressed events: a byte that says how long the length is, the length, and zlib. */
  inflated(): Cursor {
    const data = inflateSync(this.data.subarray(this.at + 1 + (this.data.readUInt8(this.at) & 7), this.end));
    return new Cursor(data, 0, data.length);
  }
}

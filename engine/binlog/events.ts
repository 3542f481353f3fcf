import { inflateSync } from 'node:zlib';

/** The types of the log's events that are told apart. Those from 160 up are MariaDB's. */
export const eventTypes = { query: 2, rotate: 4, format: 15, tableMap: 19, payload: 40, compressedQuery: 165 };

/** The three kinds of GTID event, and the anonymous one. Each begins a transaction. */
export const beginsTransaction = (type: number): boolean => type === 34 || type === 33 || type === 42 || type === 162;

/** Events that change no row: markers, heartbeats, and context for a statement that is judged by itself. */
export const harmlessTypes = new Set([3, 4, 5, 13, 14, 15, 16, 27, 28, 29, 33, 34, 35, 36, 37, 38, 41, 42, 160, 161, 162, 163, 164]); // prettier-ignore

export interface RowsKind {
  change: 'insert' | 'update' | 'delete';
  /** Version 2 has extra data after its flags. */
  hasExtra: boolean;
  isCompressed?: boolean;
  /** An update whose after-images may hold differences of JSON values. */
  isPartial?: boolean;
}

const threeKinds = (first: number, kind: Omit<RowsKind, 'change'>): [number, RowsKind][] =>
  (['insert', 'update', 'delete'] as const).map((change, nth) => [first + nth, { change, ...kind }]);

export const rowsKinds = new Map<number, RowsKind>([
  ...threeKinds(23, { hasExtra: false }),
  ...threeKinds(30, { hasExtra: true }),
  ...threeKinds(166, { hasExtra: false, isCompressed: true }),
  ...threeKinds(169, { hasExtra: true, isCompressed: true }),
  [39, { change: 'update', hasExtra: true, isPartial: true }],
]);

/** Timestamp (4), type (1), server id (4), size (4), the position of the next event (4), flags (2). */
export const headerLength = 19;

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
    const first = this.data[this.at++]!;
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
    const data = inflateSync(this.data.subarray(this.at + 1 + (this.data[this.at]! & 7), this.end));
    return new Cursor(data, 0, data.length);
  }
}

import { z } from 'zod';
import {
  count,
  logFloor,
  manifestTable,
  storedPart,
  tableSchema,
  type Part,
  type TableSchema,
} from '../../contract/manifest.ts';
import { wordReason, type Reason } from '../../contract/reasons.ts';
import type { Table } from '../mysql/schema.ts';
import type { Fate } from './fate.ts';

// How receipts store a run's tables. Their stored form is the first release's, which the rest of the engine never sees.

export interface RunTable extends Table {
  fate: Fate;
}

export interface SealedTable {
  /** The number of the table whose plan it has. Unset if it is new or its schema changed: it is then stored as one range. */
  tableNumber?: number;
  schema: TableSchema;
  /** By range, the parts of those that were read whole. */
  reread: ReadonlyMap<number, Part[]>;
  /** The ranges that have an order. */
  patched: readonly number[];
  /** COUNT(*) in the sealing transaction. */
  count?: number;
  /** That of its last fate, or null if that has none. The first release stored neither. */
  reason?: Reason | null;
}

export const storedReason = z.codec(z.string(), z.custom<Reason>(), {
  decode: (words): Reason => ({ code: 'stored', words }),
  encode: wordReason,
});

/** A map from numbers, stored as an object. */
export const byNumber = <Value>(value: z.ZodType<Value>): z.ZodType<ReadonlyMap<number, Value>> =>
  z.codec(z.record(z.string().regex(/^\d+$/), value), z.custom<ReadonlyMap<number, Value>>(), {
    decode: (stored) => new Map(Object.entries(stored).map(([number, one]) => [Number(number), one])),
    encode: (map) => Object.fromEntries(map),
  });

const storedFate = z.object({
  floor: logFloor.optional(),
  serial: storedReason.optional(),
  afresh: storedReason.optional(),
  base: manifestTable.optional(),
  isStale: z.boolean().optional(),
});

function decodeFate({ floor, serial, afresh, base, isStale }: z.infer<typeof storedFate>): Fate {
  if (base && isStale) return { kind: 'stale', base };
  if (serial) return { kind: 'readInSeal', reason: serial };
  return base && floor ? { kind: 'carried', base, floor } : { kind: 'copied', floor, reason: afresh };
}

function encodeFate(fate: Fate): z.infer<typeof storedFate> {
  switch (fate.kind) {
    case 'stale':
      return { base: fate.base, isStale: true };
    case 'carried':
      return { base: fate.base, floor: fate.floor };
    case 'copied':
      return { floor: fate.floor, afresh: fate.reason };
    case 'readInSeal':
      return { serial: fate.reason };
    case 'dropped':
      throw new RangeError('A run does not begin with a table that is gone.');
  }
}

export const runTable = z.codec(
  storedFate.extend({
    schema: tableSchema,
    statistics: z.object({ rows: z.number(), bytes: z.number() }),
    columnNames: z.array(z.string()),
  }),
  z.custom<RunTable>(),
  {
    decode: ({ schema, statistics, columnNames, ...fate }) => ({
      schema,
      statistics,
      columnNames,
      fate: decodeFate(fate),
    }),
    encode: ({ fate, ...table }) => ({ ...table, ...encodeFate(fate) }),
  },
);

export const sealedTable = z.codec(
  z.object({
    place: count.optional(),
    schema: tableSchema,
    reread: byNumber(z.array(storedPart)),
    patched: z.array(count).readonly(),
    count: count.optional(),
    reason: storedReason.nullish(),
  }),
  z.custom<SealedTable>(),
  {
    decode: ({ place: tableNumber, ...table }) => ({ tableNumber, ...table }),
    encode: ({ tableNumber, ...table }) => ({ place: tableNumber, ...table }),
  },
);

import { z } from 'zod';
import {
  count,
  keyValues,
  logFloor,
  manifestTable,
  storedPart,
  tableSchema,
  type Key,
  type Part,
  type TableSchema,
} from '../../contract/manifest.ts';
import { wordReason, type Reason } from '../../contract/reasons.ts';
import type { Table } from '../mysql/schema.ts';
import { storedMigration, type Migration } from './migration.ts';
import type { Strategy } from './strategy.ts';

// The forms in which receipts store a run's tables.

export interface RunTable extends Table {
  strategy: Strategy;
  migration?: Migration;
}

export interface SealedTable {
  /**
   * The table's number in the inventory. Unset if the table is new or its schema changed. It then has no plan. */
  tableNumber?: number;
  /** The ranges of a table that has no plan. Unset means one range. */
  ranges?: { from?: Key }[];
  schema: TableSchema;
  /** The parts of the ranges that the seal read in full, by range number. */
  reread: ReadonlyMap<number, Part[]>;
  /** The numbers of the ranges that have a patch plan. */
  patched: readonly number[];
  /** Set if the seal read the table only because it is small. */
  isSmall?: true;
  /** The table's row count in the sealing transaction. */
  count?: number;
  /**
   * The reason for the table's final strategy, or null if that strategy has no reason. Unset in a run without a seal.
   */
  reason?: Reason | null;
}

/**
 * A part with the store's `tag` from its upload. Its footer was checked then, and needs no new check while the tag is
 * unchanged.
 */
export const taggedPart = storedPart.extend({ tag: z.string().optional() });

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

const storedStrategy: z.ZodType<Strategy> = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('stale'), base: manifestTable }),
  z.object({ kind: z.literal('reused'), base: manifestTable, floor: logFloor }),
  z.object({
    kind: z.literal('copied'),
    floor: logFloor.optional(),
    reason: storedReason.optional(),
    isMostlyNew: z.boolean().optional(),
  }),
  z.object({ kind: z.literal('readInSeal'), reason: storedReason }),
]);

export const runTable: z.ZodType<RunTable> = z.object({
  schema: tableSchema,
  statistics: z.object({ rows: z.number(), bytes: z.number() }),
  columnNames: z.array(z.string()),
  strategy: storedStrategy,
  migration: storedMigration.optional(),
});

/** A table's schema is left out if it is the one in the inventory. */
export const sealedTable: z.ZodType<Omit<SealedTable, 'schema'> & { schema?: TableSchema }> = z.object({
  tableNumber: count.optional(),
  ranges: z.array(z.object({ from: keyValues.optional() })).optional(),
  schema: tableSchema.optional(),
  reread: byNumber(z.array(taggedPart)),
  patched: z.array(count).readonly(),
  isSmall: z.literal(true).optional(),
  count: count.optional(),
  reason: storedReason.nullish(),
});

import { z } from 'zod';
import { operators } from './conditions.ts';
import { idPattern } from './names.ts';

// The stored format; docs/format.md describes it. Readers ignore fields that they do not know.

/** The greatest that this version reads. A snapshot that requires no feature is written as version 1. */
export const newestFormat = 2;

export const count = z.int().nonnegative();
export const sha256 = z.string().regex(/^[0-9a-f]{64}$/);
export const runId = z.string().regex(idPattern);
const word = z.string().regex(/^\w+$/);
const consistency = z.enum(['point-in-time', 'per-range']);
export const tableName = { database: z.string(), table: z.string() };

export const columnSchema = z.object({
  name: z.string(),
  /** As the server spells it, such as `decimal(12,2) unsigned`. */
  type: z.string(),
  nullable: z.boolean(),
  charset: word.optional(),
  collation: word.optional(),
  generated: z.boolean(),
});

const keySchema = z.object({
  index: z.string(),
  /** Whether the index keeps an order: a hash index does not. */
  sorted: z.boolean(),
  columns: z.array(z.object({ name: z.string(), descending: z.boolean(), prefix: count.optional() })),
});

/** What a snapshot has of a table in place of all its rows as they are. */
export const narrowing = z.object({
  schemaOnly: z.literal(true).optional(),
  /** Its rows are those that meet all of these. */
  where: z.array(z.object({ column: columnSchema, operator: z.enum(operators), value: z.string() })).optional(),
  /** `length` is that of a hash, and `keyCheck` tells its key from any other. */
  masks: z
    .array(
      z.discriminatedUnion('method', [
        z.object({ column: z.string(), method: z.literal('null') }),
        z.object({ column: z.string(), method: z.literal('hash'), length: count, keyCheck: word }),
      ]),
    )
    .optional(),
});

export const tableSchema = z.object({
  ...tableName,
  engine: z.string(),
  /** The columns that the parts hold, in their order. */
  columns: z.array(columnSchema),
  excludedColumns: z.array(z.string()),
  key: keySchema.optional(),
  createTable: z.string(),
  /** The default of the table's database, for a restore that has to create it. */
  databaseCollation: word,
  /** `createTable` leaves it out if it was the server's default. */
  rowFormat: word.optional(),
  ...narrowing.shape,
});

/** A value for each of the key's leading columns, as text: digits, a date or time, or the hex of stored bytes. */
export const keyValues = z.array(z.string());

const parquetFile = z.object({ file: z.string().regex(/^[\w-]+\.parquet$/), rows: count, bytes: count, sha256 });

/** Its `rows` leave out those that `deletes` marks. */
export const storedPart = parquetFile.extend({
  /** How many of its values Parquet could not hold as they are, so that its metadata does. */
  originals: count,
  /** In a mirror: the file with the positions of its rows that are gone. */
  deletes: parquetFile.optional(),
  /** In a mirror: a small part of rows that have changed since its range was last written. */
  isNew: z.boolean().optional(),
});

export const tableIndex = z.object({
  schema: tableSchema,
  /** In key order. A range runs from its `from`, included, to that of the next; the first has none. */
  ranges: z.array(z.object({ from: keyValues.optional(), parts: z.array(storedPart) })),
});

export const checksRun = z.object({
  boundaries: z.boolean(),
  parts: z.boolean(),
  rowTotals: z.boolean(),
  sourceCount: z.boolean(),
});

export const objectsLeftOut = z.object({
  views: z.array(z.string()),
  triggers: z.array(z.string()),
  routines: z.array(z.string()),
  events: z.array(z.string()).optional(),
});

export const objectKinds = ['FUNCTION', 'PROCEDURE', 'PACKAGE', 'PACKAGE BODY', 'VIEW', 'TRIGGER', 'EVENT'] as const;

/** A view, a trigger, a routine or an event. A table's triggers come in the order in which they fire. */
export const storedObject = z.object({
  kind: z.enum(objectKinds),
  database: z.string(),
  name: z.string(),
  /** Of a trigger. */
  table: z.string().optional(),
  /** As SHOW CREATE prints it in its own database. If that is not UTF-8, `isBytes` is set and each character is a byte. */
  sql: z.string(),
  isBytes: z.literal(true).optional(),
  /** Of the session that created it. */
  charset: word,
  collation: word,
  sqlMode: z.string().optional(),
  timeZone: z.string().optional(),
  databaseCollation: word,
});

export const unloggedRows = z.array(z.object({ ...tableName, rows: count }));

export const logPosition = z.object({ file: z.string().regex(/^[^\0]+\.\d+$/), offset: count });
/** `created` is the time in the file's first event, by which a file that has taken over its name is told from it. */
export const logFloor = logPosition.extend({ created: count });

export const workDone = z.object({
  /** Read from the log. */
  events: count,
  dirtyKeys: count,
  /** Fetched inside the seal. */
  rowsReread: count,
  /** From the source, by the copy and the seal together. */
  rowsRead: count.optional(),
  bytesSpilled: count,
  partsRewritten: count,
  /** Carried over from the base. */
  partsReused: count,
});

export const manifestTable = z.object({
  ...tableName,
  consistency,
  instant: z.iso.datetime().optional(),
  ceiling: logPosition.optional(),
  nextFloor: logFloor.optional(),
  /** Carried over as it was, so its instant is older than the snapshot's. */
  stale: z.boolean().optional(),
  /** Why a refresh copied all of it afresh, or the seal read all of it. */
  readWhole: z.string().optional(),
  ...narrowing.shape,
  rows: count,
  bytes: count,
  ranges: count,
  parts: count,
  originals: count,
  indexSha256: sha256,
  /** Set if no part has the first release's encodings. */
  plainPages: z.boolean().optional(),
  /** Stands for its parts' ETags, or their files' times, as they were published. */
  partsTag: z.string().optional(),
  /** In a mirror: where its index is, and what spares a run the reading of it. */
  mirror: z
    .object({
      /** The run that last changed it. */
      id: runId,
      schemaSha256: sha256,
      largestRange: count,
      deletedRows: count,
    })
    .optional(),
});

export const serverFacts = z.object({ id: z.string(), version: z.string() });

export const manifest = z.object({
  formatVersion: z.literal([1, newestFormat]),
  /** From version 2 on: the features that a reader must know. */
  requires: z.array(z.string()).optional(),
  id: z.string(),
  kind: z.enum(['snapshot', 'refresh']),
  base: z.string().optional(),
  /** Of a refresh: the snapshot that its line of refreshes began with. */
  origin: z.string().optional(),
  input: z.record(z.string(), z.unknown()),
  server: serverFacts,
  startedAt: z.iso.datetime(),
  finishedAt: z.iso.datetime(),
  consistency,
  instant: z.iso.datetime().optional(),
  checks: checksRun,
  rows: count,
  bytes: count,
  work: workDone,
  notes: z.array(z.string()),
  /** The names of all that the databases hold besides tables, and the definitions of those that could be read. */
  leftOut: objectsLeftOut,
  objects: z.array(storedObject).optional(),
  /** Of an audit: the rows that differed from the base's although the log showed no change to them. */
  unlogged: unloggedRows.optional(),
  tables: z.array(manifestTable),
});

export type Consistency = z.infer<typeof consistency>;
export type ColumnSchema = z.infer<typeof columnSchema>;
export type KeySchema = z.infer<typeof keySchema>;
export type TableSchema = z.infer<typeof tableSchema>;
export type Key = z.infer<typeof keyValues>;
export type ParquetFile = z.infer<typeof parquetFile>;
export type Part = z.infer<typeof storedPart>;
export type TableIndex = z.infer<typeof tableIndex>;
export type Checks = z.infer<typeof checksRun>;
export type LeftOut = z.infer<typeof objectsLeftOut>;
export type LogPosition = z.infer<typeof logPosition>;
export type Floor = z.infer<typeof logFloor>;
export type Work = z.infer<typeof workDone>;
export type ManifestTable = z.infer<typeof manifestTable>;
export type Manifest = z.infer<typeof manifest>;
export type Narrowing = z.infer<typeof narrowing>;
export type RowTest = NonNullable<Narrowing['where']>[number];
export type Mask = NonNullable<Narrowing['masks']>[number];
export type StoredDefinition = z.infer<typeof storedObject>;
export type Unlogged = z.infer<typeof unloggedRows>;

import { z } from 'zod';
import { operators } from './conditions.ts';
import { idPattern } from './names.ts';

// The stored format; docs/internals/format.md describes it. Readers ignore fields that they do not know.

/**
 * The newest format version that this release reads, and that of a mirror's snapshots. A plain snapshot is written as
 * version 2 if it requires a feature, and otherwise as version 1.
 */
export const newestFormat = 3;

export const count = z.int().nonnegative();
export const sha256 = z.string().regex(/^[0-9a-f]{64}$/);
export const runId = z.string().regex(idPattern);
const word = z.string().regex(/^\w+$/);
const consistency = z.enum(['point-in-time', 'per-range']);
export const tableName = { database: z.string(), table: z.string() };

export const columnSchema = z.object({
  name: z.string(),
  /** The type as the server spells it, such as `decimal(12,2) unsigned`. */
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

/** How a snapshot's copy of a table is reduced: to its definition alone, to some of its rows, or by masks. */
export const tableFilters = z.object({
  schemaOnly: z.literal(true).optional(),
  /** The snapshot holds the rows that meet all of these conditions. */
  where: z.array(z.object({ column: columnSchema, operator: z.enum(operators), value: z.string() })).optional(),
  /** For a hash mask, `length` is the length of each hash, and `keyCheck` shows whether two runs used the same key. */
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
  /** The default collation of the table's database, for a restore that has to create the database. */
  databaseCollation: word,
  /** The table's ROW_FORMAT, which `createTable` omits if it was the server's default. */
  rowFormat: word.optional(),
  ...tableFilters.shape,
});

/** A value for each of the key's leading columns, as text: digits, a date or time, or the hex of stored bytes. */
export const keyValues = z.array(z.string());

const parquetFile = z.object({ file: z.string().regex(/^[\w-]+\.parquet$/), rows: count, bytes: count, sha256 });

/** Format 2 gave a part at most one delete file, and stored it without a list. */
const deleteFiles = z.codec(z.union([z.array(parquetFile), parquetFile]), z.array(parquetFile), {
  decode: (stored) => [stored].flat(),
  encode: (files) => files,
});

/** A part, which is one Parquet file. Its `rows` do not count the rows that its delete files mark. */
export const storedPart = parquetFile.extend({
  /** How many values no Parquet type could hold exactly. The file's metadata holds their exact forms. */
  originals: count,
  /** In a mirror: the delete files, which have the positions of the part's deleted rows. No position is in two. */
  deletes: deleteFiles.optional(),
  /**
   * In a mirror: set if the part was written under an earlier definition of its table. For each of the table's columns, it
   * has that column's position in the file, or null if the column was added since and is NULL in all of the part's rows.
   */
  positions: z.array(count.nullable()).optional(),
  /** In a mirror: when the part first held a deleted row or a dropped column. Format 2 did not record that. */
  firstDeleteAt: z.iso.datetime().optional(),
  /** In a mirror: set on a delta file, which holds rows that have changed since the range was last rewritten. */
  isNew: z.boolean().optional(),
  /** Only in a mirror's unfinished run: set on a new part whose rows all were in the table before, with the same values. */
  isCarried: z.literal(true).optional(),
});

export const tableIndex = z.object({
  schema: tableSchema,
  /** The ranges in key order. Each runs from its `from`, included, to the next range's. The first has no `from`. */
  ranges: z.array(z.object({ from: keyValues.optional(), parts: z.array(storedPart) })),
});

export const checksRun = z.object({
  /** Whether the ranges' boundaries were checked. */
  boundaries: z.boolean(),
  /** Whether every Parquet file was checked. */
  parts: z.boolean(),
  /** Whether the row totals were checked. */
  rowTotals: z.boolean(),
  /** Whether each table's rows were compared with the source's count of them. */
  sourceCount: z.boolean(),
});

export const objectsLeftOut = z.object({
  /** The names of the MySQL views. */
  views: z.array(z.string()),
  /** The names of the triggers. */
  triggers: z.array(z.string()),
  /** The names of the stored routines. */
  routines: z.array(z.string()),
  /** The names of the events. */
  events: z.array(z.string()).optional(),
});

export const objectKinds = ['FUNCTION', 'PROCEDURE', 'PACKAGE', 'PACKAGE BODY', 'VIEW', 'TRIGGER', 'EVENT'] as const;

/** A MySQL view, trigger, routine or event. A table's triggers come in the order in which they fire. */
export const storedObject = z.object({
  kind: z.enum(objectKinds),
  database: z.string(),
  name: z.string(),
  /** The table that a trigger belongs to. */
  table: z.string().optional(),
  /**
   * The definition, as SHOW CREATE prints it in the object's own database. If the definition is not UTF-8, `isBytes` is
   * set and each character stands for one byte.
   */
  sql: z.string(),
  isBytes: z.literal(true).optional(),
  /** This field and the next three are the settings of the session that created the object. */
  charset: word,
  collation: word,
  sqlMode: z.string().optional(),
  timeZone: z.string().optional(),
  databaseCollation: word,
});

export const unloggedRows = z.array(z.object({ ...tableName, rows: count }));

export const logPosition = z.object({ file: z.string().regex(/^[^\0]+\.\d+$/), offset: count });
/** A floor. `created` is the time of the file's first event, which tells the file from a later one of the same name. */
export const logFloor = logPosition.extend({ created: count });

/** A place from which a replica or a CDC tool can read the source's changes. `gtids` are the transactions before it. */
export const startPosition = logPosition.extend({ gtids: z.string().optional() });

export const snapshotPositions = z.object({
  /** Set only if the tables are exactly as the binary log up to here left them. */
  position: startPosition.optional(),
  /** The tables have every change before this position, and may have some later ones. It equals `position` if that is set. */
  replayFrom: startPosition.optional(),
});

export const workDone = z.object({
  /** The events that were read from the binary log. */
  events: count,
  /** The keys of the rows that were found to have changed. */
  dirtyKeys: count,
  /** The rows that were read in the seal, the run's final transaction, apart from small tables that were never copied. */
  rowsReread: count,
  /** All rows that the run read from the source, across resumes. */
  rowsRead: count.optional(),
  /** The bytes of changed keys that were written to the destination to free memory. */
  bytesSpilled: count,
  /** The Parquet files that were changed because some of their rows had changed. */
  partsRewritten: count,
  /** The Parquet files that were reused from the previous snapshot. */
  partsReused: count,
});

export const manifestTable = z.object({
  ...tableName,
  consistency,
  instant: z.iso.datetime().optional(),
  ceiling: logPosition.optional(),
  nextFloor: logFloor.optional(),
  /** Set if the table was reused without being refreshed, so that its instant is older than the snapshot's. */
  stale: z.boolean().optional(),
  /** Why a refresh copied the whole table again, or why the seal read the whole table. */
  readWhole: z.string().optional(),
  ...tableFilters.shape,
  rows: count,
  bytes: count,
  ranges: count,
  parts: count,
  originals: count,
  indexSha256: sha256,
  /** Set if no part of the table uses the Parquet encodings that the first release wrote. */
  plainPages: z.boolean().optional(),
  /** A digest of the parts' ETags or file times when they were published. It changes if a part is overwritten. */
  partsTag: z.string().optional(),
  /** In a mirror: where the table's index is, and enough facts from the index that most runs need not read it. */
  mirror: z
    .object({
      /** The run that last changed the table. */
      id: runId,
      schemaSha256: sha256,
      largestRange: count,
      deletedRows: count,
      /** When the oldest deletion happened whose row or column is still in one of the table's parts. */
      firstDeleteAt: z.iso.datetime().optional(),
      /** Never stored. It is set when a snapshot of format 2 is read, whose files are in the table's Iceberg folder. */
      isFormat2: z.literal(true).optional(),
    })
    .optional(),
});

/** Which of the source's transactions a snapshot holds, as GTID sets in the source's own notation. */
export const gtidSets = z.object({
  /** The snapshot surely holds these transactions. */
  contained: z.string(),
  /** The snapshot holds no transaction but these. */
  possible: z.string(),
});

/** A column pattern that a run has added to its exclusions or masks, because a hidden column was renamed. It
 * `follows` the patterns that matched the column's earlier names. */
export const carriedPattern = z.object({ pattern: z.string(), follows: z.array(z.string()) });

/** Names the file that holds a snapshot's accounts. `id` is the run that wrote it, and `count` the number of accounts in it. */
export const accountsPointer = z.object({ id: runId, sha256, count });

export const serverFacts = z.object({ id: z.string(), version: z.string() });

export const manifest = z.object({
  formatVersion: z.literal([1, 2, newestFormat]),
  /** From version 2 on: the features that a reader must know. */
  requires: z.array(z.string()).optional(),
  id: z.string(),
  /** Whether the run copied everything, or started from an earlier snapshot. */
  kind: z.enum(['snapshot', 'refresh']),
  /** The snapshot that a refresh started from. */
  base: z.string().optional(),
  /** For a refresh: the full snapshot that its chain of refreshes began with. */
  origin: z.string().optional(),
  input: z.record(z.string(), z.unknown()),
  /** The patterns in `input` that no user has stated. */
  carried: z.array(carriedPattern).optional(),
  server: serverFacts,
  startedAt: z.iso.datetime(),
  finishedAt: z.iso.datetime(),
  consistency,
  instant: z.iso.datetime().optional(),
  /** Unset if the source has no GTIDs. The sets do not apply to stale tables. */
  gtids: gtidSets.optional(),
  ...snapshotPositions.shape,
  checks: checksRun,
  rows: count,
  bytes: count,
  /** How much work the run did. */
  work: workDone,
  notes: z.array(z.string()),
  /** The names of the databases' MySQL views, triggers, routines and events. */
  leftOut: objectsLeftOut,
  /** The definitions of the schema objects that the user could read. */
  objects: z.array(storedObject).optional(),
  accounts: accountsPointer.optional(),
  /** For an audit: how many rows differed from the previous snapshot although the binary log showed no change to them. */
  unlogged: unloggedRows.optional(),
  tables: z.array(manifestTable),
  /** In a mirror with many tables: the file that holds what this manifest has in common with its neighbours. */
  checkpoint: z.object({ id: runId, sha256 }).optional(),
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
export type TableFilters = z.infer<typeof tableFilters>;
export type RowTest = NonNullable<TableFilters['where']>[number];
export type Mask = NonNullable<TableFilters['masks']>[number];
export type StoredDefinition = z.infer<typeof storedObject>;
export type Unlogged = z.infer<typeof unloggedRows>;
export type GtidSets = z.infer<typeof gtidSets>;
export type CarriedPattern = z.infer<typeof carriedPattern>;
export type StartPosition = z.infer<typeof startPosition>;
export type SnapshotPositions = z.infer<typeof snapshotPositions>;
export type AccountsPointer = z.infer<typeof accountsPointer>;

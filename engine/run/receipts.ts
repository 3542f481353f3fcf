import { z } from 'zod';
import { runInput } from '../../contract/input.ts';
import {
  accountsPointer,
  carriedPattern,
  checksRun,
  columnSchema,
  count,
  gtidSets,
  keyValues,
  logFloor,
  logPosition,
  manifestTable,
  objectsLeftOut,
  serverFacts,
  snapshotPositions,
  storedObject,
  storedPart,
  tableName,
  tableSchema,
  unloggedRows,
  workDone,
} from '../../contract/manifest.ts';
import { tablePointer } from '../../contract/mirror-format.ts';
import { workKeys } from '../repository/layout.ts';
import { declareReceipt, declareReceiptOfTables } from '../store/receipts.ts';
import { storedJobs, storedSummary } from './jobs.ts';
import { byNumber, runTable, sealedTable, storedReason, taggedPart, type SealedTable } from './stored-tables.ts';

// The receipts of a snapshot, refresh or mirror run, in the order in which a run writes them. A receipt is a JSON
// document that one step leaves for later steps. Tables are identified by their position in the inventory, the table
// number.

const start = z.object({
  release: z.string(),
  input: runInput,
  carried: z.array(carriedPattern).optional(),
  server: serverFacts,
  startedAt: z.iso.datetime(),
  /** A binary log position that was taken before any schema or row was read. Unset if the binary log is not usable. */
  floor: logFloor.optional(),
  /** The snapshot that some tables are reused from. */
  base: z.string().optional(),
  origin: z.string().optional(),
  /** In a live mirror's quick commit: the base's file of accounts, if the accounts are known not to have changed. */
  unchangedAccounts: accountsPointer.optional(),
  /** The number of the first small table. From there on, many tables' plans share one receipt. */
  firstSmallTable: count,
  mirror: z
    .object({
      /** The sequence number that this run's snapshot will have in the mirror. */
      sequence: count,
      /** Whether the mirror has so many files that the run lists only its own. */
      listsOwnFilesOnly: z.boolean(),
      /** The instant of the mirror's previous snapshot. */
      after: z.iso.datetime().optional(),
      /** Whether the mirror has materialized views, or this run defines some. */
      hasViews: z.boolean().optional(),
    })
    .optional(),
  notes: z.array(z.string()),
});

/** What is needed to find the child rows that a cascade changed. Columns are identified by their ordinal positions. */
const link = z.object({
  referenced: z.array(count),
  /** The foreign key's columns in the child table. */
  referencing: z.array(count),
  /** The child's columns that a cascade may change: the foreign key's columns, and the generated columns. */
  changes: z.array(count),
  /** True for ON DELETE CASCADE, as opposed to SET NULL. */
  deletes: z.boolean(),
  /** Whether no two rows of the parent have the same referenced values. */
  isUnique: z.boolean(),
  /** The referenced columns, or why their values cannot be matched with the child's. */
  match: z.union([z.array(columnSchema), storedReason]),
});

const cascade = z.object({
  parent: z.object(tableName),
  child: z.object(tableName),
  onDelete: z.boolean(),
  /** The ordinals of the parent's columns whose change cascades. */
  onUpdate: z.array(count),
  /** MariaDB logs a delete from a system-versioned parent as an update. */
  isVersioned: z.boolean().optional(),
  /** The user may not read the parent table, so it is unknown which cascades change the parent in turn. */
  isBlind: z.boolean().optional(),
  /** Unset if the parent cannot be read. */
  link: link.optional(),
});

/**
 * The tables that a run began with. It includes the start receipt, so that two racing attempts cannot store the start
 * of one and the tables of the other.
 */
const inventory = z.object({
  start,
  /** The tables, largest first. */
  tables: z.array(runTable),
  leftOut: objectsLeftOut,
  /** The schema objects when the run began. A seal reads them again. */
  objects: z.array(storedObject).optional(),
  cascades: z.array(cascade),
  ignoreCase: z.boolean(),
  /** For a mirror: all the tables that the mirror had when the run began. */
  pointers: z.array(tablePointer).optional(),
  /** By `tablePath`, the names of the base's files that are damaged and must not be reused. */
  damagedFiles: z.record(z.string(), z.array(z.string())).optional(),
});

const plan = z.object({
  schema: tableSchema,
  ranges: z.array(
    z.object({
      /** The range's lower boundary, inclusive. The first range has none. */
      from: keyValues.optional(),
      estimatedRows: z.number(),
      /** Set if no job copies the range: its parts in the base, or an empty list if the seal reads the range. */
      reused: z.array(storedPart).optional(),
      /** Set if the range's job only rewrites these parts of the base, without reading the source. */
      outdated: z.array(storedPart.extend({ constants: z.record(z.string(), z.string()).optional() })).optional(),
      /** In an audit: the base's parts, with which the range's new copy is compared. */
      audited: z.array(storedPart).optional(),
      /** Set if reading the range repairs these earlier parts, so that only the rows that differ are written. */
      repairs: z.array(storedPart).optional(),
      /** Set if the range is a piece of one that grew too large, and is copied for no other reason. */
      isSplit: z.literal(true).optional(),
    }),
  ),
  /** The name under which the `outdated` parts are stored, if the table has been renamed. */
  renamedFrom: z.object(tableName).optional(),
  /** Set if the `outdated` parts only need to be copied to the table's new folder. */
  movesParts: z.boolean().optional(),
  /** Set if the table is so small that no job copies it, and the seal reads it once instead. */
  isSmallInSeal: z.literal(true).optional(),
  rowBytes: z.number(),
});

/**
 * Records one step of a range's copy: one part if the range is read in key order, or else all of one attempt's parts.
 */
const rangeStep = z.object({
  parts: z.array(storedPart),
  /** The key after which the next step resumes. Unset in the range's last receipt. */
  lastKey: keyValues.optional(),
  /** The table's schema changed, so the seal must read it whole. */
  isAbandoned: z.boolean().optional(),
});

/** Records some of a packed job's tables as completely copied. */
const jobStep = byNumber(z.object({ parts: z.array(taggedPart), isAbandoned: z.boolean().optional() }));

/** Lines of ASCII that were spilled to `_work/`, in order, as compressed chunks. */
const spill = z.object({ name: z.string().regex(/^\w+$/), chunks: count });

export const bookmark = logFloor.partial({ created: true });

/** The two changes to a parent's row that can cascade. */
const removal = z.enum(['deleted', 'changed']);

/**
 * What the binary log has shown about cascades. A cascade is identified by its position in the inventory. A list of
 * referenced columns is identified by a number too.
 */
const cascadeValues = z.object({
  spills: z.array(spill),
  /** The last binary log position at which each cascade was triggered. */
  fired: z.array(z.tuple([count, removal, logPosition])),
  /** For each list of referenced columns, the last position at which a row event lacked a value of those columns. */
  unknownValues: byNumber(logPosition),
});

/**
 * Everything that was found in the binary log up to a position between two transactions. Each checkpoint builds on the
 * previous one.
 */
const checkpoint = z.object({
  number: count,
  position: bookmark.optional(),
  spills: z.array(spill),
  /**
   * The tables that are copied again instead of reused, with the reason. Their changes count from the run's own floor.
   */
  recopied: byNumber(storedReason),
  /** Why the seal reads each of these tables whole. */
  whole: byNumber(storedReason),
  /** Where each XA transaction that is still open was prepared. */
  prepared: z.array(z.tuple([z.string(), logPosition])),
  cascadeValues: cascadeValues.optional(),
  /** The numbers of the tables that have changed keys. */
  dirtyTables: z.array(count),
  events: count,
  bytesSpilled: count,
});

/** The seal's instructions for patching one range. */
const patchPlan = z.object({
  /** The fingerprints of the range's changed keys. */
  dirty: spill,
  /** The rows that the changed keys have at the seal's instant. */
  added: z.array(storedPart),
});

const sealed = z.object({
  instant: z.iso.datetime(),
  ceiling: logPosition.optional(),
  nextFloor: logFloor.optional(),
  gtids: gtidSets.optional(),
  ...snapshotPositions.shape,
  tables: z.array(sealedTable),
  leftOut: objectsLeftOut,
  objects: z.array(storedObject).optional(),
  notes: z.array(z.string()),
  work: workDone.omit({ partsRewritten: true, partsReused: true }),
  jobs: storedJobs,
});

/**
 * Names the attempt that sealed the run. That attempt's patch plans and its `sealed` receipt are in a folder of that
 * name.
 */
const seal = z.object({ attempt: z.string().regex(/^\w+$/), summary: storedSummary });

/**
 * A part of an unfinished run. `isReused` means that it comes from the base, which decides where it is stored (see
 * `RunLayout`).
 */
const runPart = taggedPart.extend({ isReused: z.boolean().optional() });

const patched = z.object({
  parts: z.array(runPart),
  /** The rows that the parts must hold: the rows before the patch, minus the dropped rows, plus the added rows. */
  rows: count,
  partsRewritten: count,
  /**
   * In an audit: the number of rows that differ from the base although the binary log shows no change to their keys.
   */
  unlogged: count.optional(),
});

/** The result of verification, without which nothing is published. It has the hash of each table's index. */
const verified = z.object({
  checks: checksRun,
  work: workDone,
  tables: z.array(manifestTable),
  accounts: accountsPointer.optional(),
  audit: z.object({ unlogged: unloggedRows, notes: z.array(z.string()) }).optional(),
  /** For a mirror: the tables that the run changes, and the keys of files that the run wrote but no index names. */
  mirror: z.object({ pointers: z.array(tablePointer), unused: z.array(z.string()) }).optional(),
});

const under = (id: string, path: string): string => `${workKeys.folder(id)}/${path}`;

export const workFolders = {
  parts: (id: string): string => under(id, 'parts'),
  checkpoints: (id: string): string => under(id, 'follow'),
  spills: (id: string): string => under(id, 'keys'),
};

export const receipts = {
  inventory: declareReceiptOfTables('inventory', (id: string) => under(id, 'tables.json'), inventory),
  start: declareReceipt('start', workKeys.start, start),
  /** The plans of one large table, or of a page of small ones. */
  plans: declareReceipt(
    'plan',
    (id: string, firstTable: number) => under(id, `plans/${firstTable}.json`),
    z.array(plan),
  ),
  /**
   * For a mirror's run with a base: the tables that have a plan of their own. Any other table uses its index in the
   * base as its plan.
   */
  replanned: declareReceipt('plan', (id: string) => under(id, 'replanned.json'), z.array(count)),
  jobs: declareReceipt('jobs', (id: string) => under(id, 'jobs.json'), storedJobs),
  rangeStep: declareReceipt(
    'range',
    (id: string, table: number, range: number, step: number) => under(id, `receipts/${table}-${range}-${step}.json`),
    rangeStep,
  ),
  jobStep: declareReceipt(
    'job',
    (id: string, job: number, step: number) => under(id, `receipts/job-${job}-${step}.json`),
    jobStep,
  ),
  checkpoint: declareReceipt(
    'checkpoint',
    (id: string, number: number) => `${workFolders.checkpoints(id)}/${number}.json`,
    checkpoint,
  ),
  patchPlan: declareReceipt(
    'patch plan',
    (id: string, attempt: string, table: number, range: number) => under(id, `seal/${attempt}/${table}-${range}.json`),
    patchPlan,
  ),
  sealed: declareReceiptOfTables(
    'sealed',
    (id: string, attempt: string) => under(id, `seal/${attempt}/sealed.json`),
    sealed,
  ),
  seal: declareReceipt('seal', (id: string) => under(id, 'seal.json'), seal),
  patched: declareReceipt(
    'patched',
    (id: string, table: number, range: number) => under(id, `patched/${table}-${range}.json`),
    patched,
  ),
  verified: declareReceiptOfTables('verified', (id: string) => under(id, 'verified.json'), verified),
};

export type Start = z.infer<typeof start>;
export type Cascade = z.infer<typeof cascade>;
export type Link = z.infer<typeof link>;
export type Removal = z.infer<typeof removal>;
export type Inventory = z.infer<typeof inventory>;
export type TablePlan = z.infer<typeof plan>;
export type JobStep = z.infer<typeof jobStep>;
export type Spill = z.infer<typeof spill>;
export type Checkpoint = z.infer<typeof checkpoint>;
export type PatchPlan = z.infer<typeof patchPlan>;
export type StoredSeal = z.infer<typeof sealed>;
export type Sealed = Omit<StoredSeal, 'tables'> & { tables: SealedTable[] };
export type Verified = z.infer<typeof verified>;
export type RunPart = z.infer<typeof runPart>;
export type Patched = z.infer<typeof patched>;

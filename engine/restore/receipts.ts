import { z } from 'zod';
import { restoreInput } from '../../contract/input.ts';
import { count, manifestTable, tableName, tableSchema } from '../../contract/manifest.ts';
import type { RestoreResult } from '../../contract/results.ts';
import { storedJobs } from '../run/jobs.ts';
import { declareReceipt } from '../store/receipts.ts';

// Every receipt of a restore. They lie in its staging database, each under its key.

const start = z.object({
  input: restoreInput,
  snapshotId: z.string(),
  result: z.object({
    id: z.string(),
    snapshot: z.string(),
    dryRun: z.boolean(),
    tables: count,
    rows: count,
    restored: z.array(z.object({ from: z.string(), to: z.string(), rows: count, replaces: z.boolean() })),
    notes: z.array(z.string()),
  }) satisfies z.ZodType<RestoreResult>,
});

/** How one table is restored. */
const restoredTable = z.object({
  from: manifestTable,
  to: z.object(tableName),
  /** Where it is loaded. */
  staged: z.object(tableName),
  /** Where the table that it replaces goes, if there is one by then. */
  retired: z.object(tableName),
  replaces: z.boolean(),
  createTable: z.string(),
  databaseCollation: tableSchema.shape.databaseCollation,
  /** Whether a failed load is rolled back. */
  transactional: z.boolean(),
});

/** A foreign key that must be pointed at its new parent. `clause` is the key as it should be. */
const repoint = z.object({ child: z.object(tableName), name: z.string(), clause: z.string() });

export const restoreReceipts = {
  start: declareReceipt('start', () => 'start', start),
  table: declareReceipt('table', (tableNumber: number) => `table ${tableNumber}`, restoredTable),
  jobs: declareReceipt('jobs', () => 'jobs', z.object({ jobs: storedJobs, partsPerJob: count })),
  verified: declareReceipt('verified', () => 'verified', z.literal(true)),
  repoints: declareReceipt('repoints', () => 'repoints', z.array(repoint)),
};

export type RestoreStart = z.infer<typeof start>;
export type RestoredTable = z.infer<typeof restoredTable>;
export type Repoint = z.infer<typeof repoint>;

import { incurableError } from '../../../contract/errors.ts';
import type { Job } from '../../../contract/jobs.ts';
import { jobsAt } from '../../run/jobs.ts';
import { receipts, type Sealed, type StoredSeal } from '../../run/receipts.ts';
import { recall, type Run } from '../../run/run.ts';
import { needReceipt } from '../../store/receipts.ts';

/** Reads the result of the attempt that sealed the run, as it is stored: without the schemas that the inventory has. */
export async function readStoredSeal({ id, store }: Run): Promise<StoredSeal> {
  const { attempt } = await needReceipt(store, receipts.seal(id));
  return needReceipt(store, receipts.sealed(id, attempt));
}

/** Like `readStoredSeal`, with every table's schema. */
export async function readSealed(run: Run): Promise<Sealed> {
  const inventory = await recall(run, receipts.inventory(run.id), needReceipt);
  const stored = await readStoredSeal(run);
  const tables = stored.tables.map((table) => {
    const schema = table.schema ?? inventory.tables[table.tableNumber ?? -1]?.schema;
    if (schema) return Object.assign(table, { schema });
    throw incurableError("The seal's receipt names a table that the run does not have. Start a new run.");
  });
  return { ...stored, tables };
}

export const readPatchJobs = async (run: Run, indexes: number[]): Promise<Job[]> =>
  jobsAt((await readStoredSeal(run)).jobs, indexes);

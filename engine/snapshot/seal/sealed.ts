import { incurableError } from '../../../contract/errors.ts';
import type { Job } from '../../../contract/jobs.ts';
import { jobsAt } from '../../run/jobs.ts';
import { receipts, type Sealed } from '../../run/receipts.ts';
import { recall, type Run } from '../../run/run.ts';
import { needReceipt } from '../../store/receipts.ts';

async function sealedReceipt({ id, store }: Run): Promise<ReturnType<typeof receipts.sealed>> {
  const { attempt } = await needReceipt(store, receipts.seal(id));
  return receipts.sealed(id, attempt);
}

/** Reads the result of the attempt that sealed the run. */
export async function readSealed(run: Run): Promise<Sealed> {
  const inventory = await recall(run, receipts.inventory(run.id), needReceipt);
  const stored = await needReceipt(run.store, await sealedReceipt(run));
  const tables = stored.tables.map((table) => {
    const schema = table.schema ?? inventory.tables[table.tableNumber ?? -1]?.schema;
    if (schema) return Object.assign(table, { schema });
    throw incurableError("The seal's receipt names a table that the run does not have. Start a new run.");
  });
  return { ...stored, tables };
}

export const readPatchJobs = async (run: Run, indexes: number[]): Promise<Job[]> =>
  jobsAt((await needReceipt(run.store, await sealedReceipt(run))).jobs, indexes);

import type { Job, PlanSummary } from '../../../contract/jobs.ts';
import type { Floor, LeftOut, LogPosition, Part, TableSchema, Work } from '../../../contract/manifest.ts';
import type { Spill } from '../../changes/spill.ts';
import { workKeys } from '../../repository/layout.ts';
import { readWork, type Run } from '../../run/run.ts';

// What a seal leaves behind for the steps after it.

/** The receipt that names one attempt's whole output. */
export interface SealReceipt {
  attempt: string;
  summary: PlanSummary;
}

export interface SealedTable {
  /** Its place in the run's list, whose plan it has. Unset if it is new or its schema changed: it is then one range. */
  place?: number;
  schema: TableSchema;
  /** By range, the parts of those that were read whole. */
  reread: Record<number, Part[]>;
  /** The ranges that have an order. */
  patched: number[];
  /** COUNT(*) in the sealing transaction. */
  count?: number;
}

export interface Sealed {
  instant: string;
  ceiling?: LogPosition;
  nextFloor?: Floor;
  tables: SealedTable[];
  leftOut: LeftOut;
  notes: string[];
  work: Omit<Work, 'partsRewritten' | 'partsReused'>;
  jobs: Job[];
}

/** What a patch is to do to one range. */
export interface Order {
  /** The fingerprints of its dirty keys. */
  dirty: Spill;
  /** The rows that those keys have now. */
  added: Part[];
}

export async function readSealed(run: Run): Promise<Sealed> {
  const { attempt } = await readWork<SealReceipt>(run, workKeys.seal(run.id));
  return readWork<Sealed>(run, workKeys.sealed(run.id, attempt));
}

export async function readPatchJobs(run: Run, indexes: number[]): Promise<Job[]> {
  const { jobs } = await readSealed(run);
  return indexes.map((index) => jobs[index]!);
}

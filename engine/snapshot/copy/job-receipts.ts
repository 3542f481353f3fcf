import type { Job } from '../../../contract/jobs.ts';
import type { Part, TableSchema } from '../../../contract/manifest.ts';
import { sum } from '../../../contract/sums.ts';
import type { Session } from '../../mysql/session.ts';
import { PartOutput } from '../../run/part-output.ts';
import { receipts, type JobStep } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { storeParts, type HeldPart } from '../../run/store-parts.ts';
import { readReceipt, writeReceiptOnce } from '../../store/receipts.ts';
import { assertDefinitionUnchanged } from '../inspect/exclusions.ts';

type Copied = NonNullable<ReturnType<JobStep['get']>>;

/** Uploads the parts of a job's many small tables together, and records many finished tables in one receipt. */
export class JobReceipts {
  /** The tables that a receipt records as copied, by table number, whichever attempt wrote that receipt. */
  readonly fixed = new Map<number, Copied>();
  private readonly unfixed = new Map<number, Copied>();
  private held: HeldPart[] = [];
  private steps = 0;
  private bytesUnfixed = 0;

  private constructor(
    private readonly run: Run,
    private readonly job: Job,
    private readonly partBytes: number,
  ) {}

  static async open(run: Run, job: Job, partBytes: number): Promise<JobReceipts> {
    const opened = new JobReceipts(run, job, partBytes);
    for (let step; (step = await readReceipt(run.store, receipts.jobStep(run.id, job.index, opened.steps)));) {
      opened.adopt(step);
    }
    return opened;
  }

  /** Buffers a part for upload. The buffer is uploaded once it reaches half the size of a full part. */
  async hold(held: HeldPart): Promise<void> {
    this.held.push(held);
    this.bytesUnfixed += held.part.bytes;
    if (sum(this.held.map(({ part }) => part.bytes)) >= this.partBytes / 2) await this.storeHeld();
  }

  /**
   * Notes a finished table. A receipt is written for about every full part's worth of data, so a failure loses no more
   * than that.
   */
  async add(tableNumber: number, copied: Copied): Promise<void> {
    this.unfixed.set(tableNumber, copied);
    if (this.bytesUnfixed >= this.partBytes) await this.fix();
  }

  /**
   * Writes a receipt for the finished tables. If another attempt has recorded a table first, that attempt's parts are
   * used.
   */
  async fix(): Promise<void> {
    const { run, job, unfixed } = this;
    await this.storeHeld();
    while (unfixed.size > 0) {
      this.adopt(await writeReceiptOnce(run.store, receipts.jobStep(run.id, job.index, this.steps), unfixed));
    }
    this.bytesUnfixed = 0;
  }

  private adopt(step: JobStep): void {
    this.steps++;
    for (const [tableNumber, copied] of step) {
      this.fixed.set(tableNumber, copied);
      this.unfixed.delete(tableNumber);
    }
  }

  /**
   * Uploads the buffered parts. They stay in the buffer until the upload succeeds, so that no receipt names a missing
   * part.
   */
  private async storeHeld(): Promise<void> {
    await storeParts(this.run.store, this.held);
    this.held = [];
  }
}

/** The output of one table of a packed job. */
export class PackedOutput extends PartOutput {
  /** The reader's connection, once the reader has finished the table and the connection is free. */
  idle?: Session;

  constructor(
    run: Run,
    schema: TableSchema,
    partBytes: number,
    private readonly receipts: JobReceipts,
  ) {
    super(run, schema, 0, partBytes);
  }

  protected override async store(key: string, chunks: Uint8Array[], part: Part): Promise<void> {
    if (part.rows > 0) await assertDefinitionUnchanged(this.run, this.schema, this.idle);
    await this.receipts.hold({ key, chunks, part });
  }
}

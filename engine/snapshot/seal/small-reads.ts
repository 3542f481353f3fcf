import type { TableProgress } from '../../../contract/jobs.ts';
import type { Part, TableSchema } from '../../../contract/manifest.ts';
import type { Session } from '../../mysql/session.ts';
import { TableKey } from '../../mysql/table-key.ts';
import { Batcher } from '../../rows/batcher.ts';
import { RowDecoder } from '../../rows/row-decoder.ts';
import { Throttle } from '../../rows/throttle.ts';
import { readPlan } from '../../run/packing.ts';
import { PartOutput } from '../../run/part-output.ts';
import { partBytesFor } from '../../run/part-size.ts';
import type { Inventory } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { storeParts, type HeldPart } from '../../run/store-parts.ts';
import type { SealedTable } from '../../run/stored-tables.ts';
import { mayBeLeftToSeal } from '../probe/small-in-seal.ts';
import type { TableInSeal } from './resolve-tables.ts';

/** How many parts are handed to the store together. */
const partsPerUpload = 128;

/** The `count` is the number of rows that the server sent. */
type SmallRead = Pick<SealedTable, 'isSmall' | 'reread' | 'count'>;

/** An output that passes its parts to `hold` instead of storing them. */
class HeldOutput extends PartOutput {
  constructor(
    run: Run,
    schema: TableSchema,
    partBytes: number,
    private readonly hold: (held: HeldPart) => Promise<void>,
  ) {
    super(run, schema, 0, partBytes);
  }

  protected override store(key: string, chunks: Uint8Array[], part: Part): Promise<void> {
    return this.hold({ key, chunks, part });
  }
}

/**
 * Reads the small tables that the plan has left to the seal. Their parts are stored in the background, so that the read view
 * waits for the store only if the parts outgrow their memory.
 */
export class SmallReads {
  readonly results = new Map<TableInSeal, SmallRead>();
  private readonly tables: TableInSeal[] = [];
  private readonly batcher: Batcher;
  private readonly partBytes: number;
  private held: HeldPart[] = [];
  private bytesUnstored = 0;
  private uploading = Promise.resolve();

  constructor(
    private readonly run: Run,
    private readonly session: Session,
    memory: number,
  ) {
    this.partBytes = partBytesFor(memory / 2);
    const throttle = new Throttle({ ...run.loadLimits, parallel: 1 }, run.signal, () => {});
    throttle.assumeAllReading();
    this.batcher = new Batcher(throttle, this.partBytes / 4);
  }

  get rowsRead(): number {
    return this.batcher.rowsRead;
  }

  /** Returns how many of the small tables the seal has read so far, or undefined if no small table is left to read. */
  get progress(): TableProgress | undefined {
    const progress = { tablesDone: this.results.size, tables: this.tables.length };
    return progress.tablesDone < progress.tables ? progress : undefined;
  }

  /** Reads those of the tables that were left to the seal for being small. Call it inside the main read view. */
  async read(tables: TableInSeal[], inventory: Inventory): Promise<void> {
    const isCandidate = mayBeLeftToSeal(inventory);
    for (const table of tables) {
      const { tableNumber, strategy } = table;
      if (tableNumber === undefined || strategy.kind !== 'copied' || !isCandidate(tableNumber)) continue;
      if ((await readPlan(this.run, tableNumber)).isSmallInSeal) this.tables.push(table);
    }
    // One table's rows are encoded as Parquet while MySQL runs the next table's SELECT.
    let encoding = Promise.resolve();
    for (const table of this.tables) {
      const encode = await this.fetch(table);
      await encoding;
      encoding = new Promise(setImmediate).then(encode);
      // A failure is thrown where the promise is awaited.
      encoding.catch(() => undefined);
    }
    await encoding;
    this.upload();
  }

  /** Waits until every part is stored. The seal's transaction may already have ended. */
  finish(): Promise<void> {
    return this.uploading;
  }

  /** Reads one table's rows. Returns a function that writes the rows which are still in the decoder. */
  private async fetch(table: TableInSeal): Promise<() => Promise<void>> {
    const key = new TableKey(table.schema);
    const decoder = new RowDecoder(key);
    const output = new HeldOutput(this.run, table.schema, this.partBytes, (held) => this.hold(held));
    const rowsBefore = this.rowsRead;
    await this.session.readRows(
      `SELECT ${decoder.selectList} FROM ${key.wherever(key.within({}))}`,
      this.batcher.paced(decoder, { add: (batch) => output.add(batch), rest: () => output.rest() }),
    );
    const count = this.rowsRead - rowsBefore;
    return async () => {
      await output.add(decoder.batch);
      await output.finish();
      this.results.set(table, { isSmall: true, reread: new Map([[0, [...output.parts]]]), count });
    };
  }

  private async hold(held: HeldPart): Promise<void> {
    this.held.push(held);
    this.bytesUnstored += held.part.bytes;
    const isFull = this.bytesUnstored >= this.partBytes;
    if (isFull || this.held.length >= partsPerUpload) this.upload();
    if (isFull) await this.uploading;
  }

  private upload(): void {
    const held = this.held.splice(0);
    this.uploading = this.uploading.then(async () => {
      await storeParts(this.run.store, held);
      for (const { part } of held) this.bytesUnstored -= part.bytes;
    });
    // A failure is thrown by `hold` or `finish`.
    this.uploading.catch(() => undefined);
  }
}

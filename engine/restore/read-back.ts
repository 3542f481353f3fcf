import type { Part, TableIndex } from '../../contract/manifest.ts';
import { rowsIn } from '../../contract/sums.ts';
import { boundsOfRange, TableKey, type Bounds } from '../mysql/table-key.ts';
import { LiveRows } from '../parquet/live-rows.ts';
import { reportingDamage } from '../repository/damage.ts';
import { dataFolder } from '../repository/layout.ts';
import { needIndex, partsOf } from '../repository/read-manifest.ts';
import { RowDecoder } from '../rows/row-decoder.ts';
import type { Receipt } from '../store/receipts.ts';
import { compareRows, type Scan } from './compare-rows.ts';
import { restoreReceipts, type Comparison, type RestoredTable } from './receipts.ts';
import type { RestoreRun } from './restore-run.ts';
import { rowPrefilter, withParts } from './wanted-rows.ts';

/** One of a restore's tables, with its index in the snapshot. The index lists only the parts that are to be loaded. */
export interface TableToLoad {
  tableNumber: number;
  table: RestoredTable;
  index: TableIndex;
}

/** A range that holds rows. Each of its parts comes with its number among all of the table's parts. */
export interface FilledRange {
  range: number;
  parts: [number, Part][];
}

export type ComparedRange = [Receipt<Comparison>, Comparison];

/**
 * The ranges that hold rows. Empty ranges need no comparison, because a stray row in one would show in the table's row
 * count.
 */
export function filledRanges({ ranges }: TableIndex): FilledRange[] {
  let next = 0;
  return ranges
    .map(({ parts }, range) => ({
      range,
      parts: parts.map((part): [number, Part] => [next++, part]).filter(([, { rows }]) => rows > 0),
    }))
    .filter(({ parts }) => parts.length > 0);
}

export async function openTable(
  { store, ref }: RestoreRun,
  tableNumber: number,
  table: RestoredTable,
): Promise<TableToLoad> {
  return {
    tableNumber,
    table,
    index: withParts(await needIndex(store, ref.snapshotId, table.from), table.where?.parts),
  };
}

/** Opens a part for reading. If the restore has conditions on the table, rows that certainly fail them are left out. */
export async function openPart(
  { store, ref }: RestoreRun,
  { table, index }: TableToLoad,
  part: Part,
  memory: number,
): Promise<Pick<LiveRows, 'groupRows' | 'batches'>> {
  const key = `${dataFolder(ref.snapshotId, table.from)}/${part.file}`;
  const reader = await reportingDamage(store, table.from, key, () =>
    LiveRows.open(store, key, part, index.schema.columns, memory),
  );
  if (!table.where) return reader;
  const prefilter = rowPrefilter(index.schema, table.where.tests);
  return {
    groupRows: reader.groupRows,
    async *batches(group) {
      for await (const batch of reader.batches(group)) {
        const kept = prefilter(batch);
        if (kept.rows > 0) yield kept;
      }
    },
  };
}

/** Reads a staged table back, as a snapshot would read it, and compares it with the parts that it was loaded from. */
export class ReadBack {
  constructor(
    private readonly run: RestoreRun,
    private readonly toLoad: TableToLoad,
    private readonly memory: number,
  ) {}

  /**
   * Compares one range, all of whose parts must be loaded. The result is stored as a receipt, so later calls do not
   * read the range again.
   */
  async range(filled: FilledRange): Promise<Comparison> {
    const { staging } = this.run;
    const earlier = await staging.read(restoreReceipts.compared(this.toLoad.tableNumber, filled.range));
    if (earlier) return earlier;
    const [receipt, comparison] = await this.compareRange(filled);
    await staging.write(receipt, comparison);
    return comparison;
  }

  /** Like `range`, but always compares, and leaves it to the caller to store the receipt. */
  async compareRange({ range, parts }: FilledRange): Promise<ComparedRange> {
    const { tableNumber, index } = this.toLoad;
    const own = parts.map(([, part]) => part);
    return [restoreReceipts.compared(tableNumber, range), await this.compare(own, boundsOfRange(index, range))];
  }

  whole(): Promise<Comparison> {
    return this.compare(partsOf(this.toLoad.index), {});
  }

  private compare(parts: Part[], bounds: Bounds): Promise<Comparison> {
    const { run, toLoad, memory } = this;
    const snapshot: Scan = async (see) => {
      for (const part of parts) {
        const reader = await openPart(run, toLoad, part, memory);
        for (const group of reader.groupRows.keys()) for await (const batch of reader.batches(group)) see(batch);
      }
    };
    const { columns } = toLoad.index.schema;
    return compareRows({ columns, rows: rowsIn(parts), snapshot, target: (see) => this.scan(bounds, see) }, memory);
  }

  /**
   * Reads the staged rows within `bounds`. One long statement does no harm here, because nobody else uses a staged
   * table.
   */
  private async scan(bounds: Bounds, see: Parameters<Scan>[0]): Promise<void> {
    const { session } = this.run.staging;
    const { schema } = this.toLoad.index;
    // A generated column may be NULL on the target although it was NOT NULL on the source, if it is computed from a
    // masked value.
    const columns = schema.columns.map((column) => ({ ...column, nullable: column.nullable || column.generated }));
    const staged = { ...schema, ...this.toLoad.table.staged, columns, masks: undefined };
    const unordered = new TableKey({ ...staged, key: undefined });
    const key = bounds.from || bounds.to ? new TableKey(staged) : unordered;
    const decoder = new RowDecoder(unordered);
    await session.readRows(`SELECT ${decoder.selectList} FROM ${key.from} WHERE ${key.within(bounds)}`, {
      fields: (definitions) => decoder.checkFields(definitions),
      rows(packets) {
        decoder.decode(packets);
        see(decoder.batch);
        decoder.batch.clear();
        return undefined;
      },
    });
  }
}

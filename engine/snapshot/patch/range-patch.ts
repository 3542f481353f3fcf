import { setImmediate } from 'node:timers/promises';
import { verificationError } from '../../../contract/errors.ts';
import { tableLabel } from '../../../contract/names.ts';
import { rowsIn } from '../../../contract/sums.ts';
import { SpillSpace } from '../../changes/spill.ts';
import { batchBytes, ColumnBatch } from '../../columns/batch.ts';
import { typeOf } from '../../columns/types.ts';
import { PartReader } from '../../parquet/part-reader.ts';
import { rowGroupBytes } from '../../parquet/part-writer.ts';
import { PartOutput } from '../../run/part-output.ts';
import { maxSmallParts, partBytesFor } from '../../run/part-size.ts';
import { copiedParts, usingPart } from '../../run/range-state.ts';
import type { Order, Patched, RunPart, TablePlan } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { KeyFilter } from './key-filter.ts';

/** A bit for each row of a row group that goes. */
class DroppedRows {
  private readonly bits: DataView;

  constructor(rows: number) {
    this.bits = new DataView(new ArrayBuffer(Math.ceil(rows / 8)));
  }

  add(row: number): void {
    this.bits.setUint8(row >> 3, this.bits.getUint8(row >> 3) | (1 << (row & 7)));
  }

  has(row: number): boolean {
    return ((this.bits.getUint8(row >> 3) >> (row & 7)) & 1) === 1;
  }
}

/** By row group. */
type Drops = Map<number, DroppedRows>;

/** What a string and its entry in a Set take besides its characters. */
const lineOverhead = 96;

/** Drops a range's dirty keys from its parts, matching by bytes, and adds the rows that the seal read. */
export class RangePatch {
  private readonly partBytes: number;
  private readonly drops = new Map<RunPart, Drops>();
  private dropped = 0;

  constructor(
    private readonly run: Run,
    private readonly plan: TablePlan,
    private readonly range: number,
    private readonly memory: number,
  ) {
    this.partBytes = partBytesFor(memory);
  }

  async apply(tableNumber: number, order: Order): Promise<Patched> {
    const before = await copiedParts(this.run, tableNumber, this.plan, this.range);
    await this.findDrops(before, order);
    const all = [...before, ...order.added].filter((part) => part.rows > 0);
    const small = all.filter((part) => part.bytes < this.partBytes / 4 && !this.drops.has(part));
    const merged =
      small.length + Math.sign(this.drops.size) > maxSmallParts
        ? small
        : small.filter((part) => this.drops.size > 0 && order.added.includes(part));
    const rewritten = all.filter((part) => this.drops.has(part) || merged.includes(part));
    const kept = all.filter((part) => !rewritten.includes(part));

    const output = new PartOutput(this.run, this.plan.schema, this.range, this.partBytes);
    await this.rewrite(rewritten, output);
    await output.finish(kept.length > 0);
    return {
      parts: [...kept, ...output.parts],
      rows: rowsIn(before) - this.dropped + rowsIn(order.added),
      partsRewritten: rewritten.filter((part) => before.includes(part)).length,
    };
  }

  /** Reads only the key's columns, once for each load of dirty keys that fits in memory. */
  private async findDrops(before: RunPart[], { dirty, added }: Order): Promise<void> {
    let recognized = 0;
    for await (const filter of this.filters(dirty)) {
      for (const part of added) await this.search(part, filter, () => recognized++);
      for (const part of before) {
        await this.search(part, filter, (group, row, rows) => {
          const drops = this.drops.get(part) ?? new Map<number, DroppedRows>();
          let ofGroup = drops.get(group);
          if (!ofGroup) this.drops.set(part, drops.set(group, (ofGroup = new DroppedRows(rows))));
          ofGroup.add(row);
          this.dropped++;
        });
      }
    }
    // A key that is not known among the new rows would not be found among the old ones either.
    if (recognized !== rowsIn(added)) {
      throw verificationError(
        `The keys of ${tableLabel(this.plan.schema)} in the log differ from those in its rows. Report it as a bug.`,
      );
    }
  }

  private async *filters(dirty: Order['dirty']): AsyncGenerator<KeyFilter> {
    const space = new SpillSpace(this.run, this.memory);
    let [load, bytes] = [[] as string[], 0];
    for await (const lines of space.read(dirty)) {
      load = load.concat(lines);
      bytes += lines.reduce((sum, line) => sum + line.length + lineOverhead, 0);
      if (bytes < 2 * space.budget) continue;
      yield new KeyFilter(this.plan.schema, load);
      [load, bytes] = [[], 0];
    }
    if (load.length > 0) yield new KeyFilter(this.plan.schema, load);
  }

  private async search(
    part: RunPart,
    filter: KeyFilter,
    onFound: (group: number, row: number, rows: number) => void,
  ): Promise<void> {
    const { run, plan } = this;
    await usingPart(run, plan, part, async (key) => {
      const reader = await PartReader.peek(run.store, key, part, plan.schema.columns);
      for (const [group, rows] of reader.groupRows.entries()) {
        let firstRow = 0;
        for await (const batch of reader.batches(group, filter.indexes)) {
          for (const row of filter.find(batch)) onFound(group, firstRow + row, rows);
          firstRow += batch.rows;
        }
        run.signal.throwIfAborted();
      }
    });
  }

  private async rewrite(parts: RunPart[], output: PartOutput): Promise<void> {
    const { run, plan } = this;
    const kept = new ColumnBatch(plan.schema.columns.map((column) => typeOf(column).width));
    const leastGroupBytes = Math.min(rowGroupBytes, this.partBytes) / 8;
    for (const part of parts) {
      const reader = await usingPart(run, plan, part, (key) =>
        PartReader.open(run.store, key, part, plan.schema.columns, this.memory / 2),
      );
      const drops = this.drops.get(part);
      const groups = [...reader.groupRows.keys()];
      const whole = groups.filter(
        (group) => !drops?.has(group) && reader.isCopyable(group) && reader.groupBytes(group) >= leastGroupBytes,
      );
      for (const group of whole) await output.copy(await reader.stored(group));
      for (const group of groups.filter((group) => !whole.includes(group))) {
        const dropped = drops?.get(group);
        let firstRow = 0;
        for await (const batch of reader.batches(group)) {
          kept.append(batch, (row) => dropped !== undefined && dropped.has(firstRow + row));
          firstRow += batch.rows;
          if (kept.bytes < Math.min(batchBytes, this.partBytes / 4) / 2) continue;
          await output.add(kept);
          kept.clear();
        }
        // So that the thread hears of a cancellation.
        await setImmediate(undefined, { signal: run.signal });
      }
    }
    await output.add(kept);
  }
}

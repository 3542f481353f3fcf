import { setImmediate } from 'node:timers/promises';
import type { ColumnSchema } from '../../contract/manifest.ts';
import { zip } from '../../contract/zip.ts';
import { Column, type ColumnBatch } from '../columns/batch.ts';
import { formatColumn } from '../columns/format.ts';
import { typeOf } from '../columns/types.ts';
import type { Table } from '../mysql/schema.ts';
import { PartReader } from '../parquet/part-reader.ts';
import { copiedParts, usingPart } from '../run/range-state.ts';
import { receipts, type RunPart, type TablePlan } from '../run/receipts.ts';
import type { Run } from '../run/run.ts';
import { needReceipt } from '../store/receipts.ts';
import { keyColumnsOf, valueSeparator } from './followed-key.ts';
import { LinkValues, type LinkValue } from './link-values.ts';

/** A value for each row of a batch: null for NULL, and undefined for one that has an original. */
type ByRow<Value> = (Value | null | undefined)[];

/** Some of a table's columns, and how to read them from a batch of its parts. */
export interface Selection<Value> {
  indexes: number[];
  read(batch: ColumnBatch): ByRow<Value>;
}

function byRow<Value>(stored: Column, rows: number, valueAt: (index: number) => Value): ByRow<Value> {
  const values = new Array<Value | null | undefined>(rows);
  for (let row = 0, index = 0; row < rows; row++) values[row] = stored.present[row] ? valueAt(index++) : null;
  for (const row of stored.originals.keys()) values[row] = undefined;
  return values;
}

function columnAt(batch: ColumnBatch, index: number): Column {
  const column = batch.columns[index];
  if (!column) throw new RangeError(`The batch has no column ${index}.`);
  return column;
}

/** Reads a column's values as `LoggedKey.fromPrinted` takes them. */
function printer(schema: ColumnSchema, index: number): (batch: ColumnBatch) => ByRow<string> {
  const type = typeOf(schema);
  const format = type.logged?.format ?? type.format;
  const text = new Column(0);
  return (batch) => {
    const stored = columnAt(batch, index);
    if (format) formatColumn(stored, batch.rows, format, text);
    const { values, offsets } = format ? text : stored;
    return byRow(stored, batch.rows, (nth) => values.toString('latin1', offsets[nth], offsets[nth + 1]));
  };
}

function joining<Value>(columns: [ColumnSchema, number][], join: (printed: string[]) => Value): Selection<Value> {
  const printers = columns.map((column) => printer(...column));
  return {
    indexes: columns.map(([, index]) => index),
    read(batch) {
      const all = printers.map((print) => print(batch));
      return Array.from({ length: batch.rows }, (_, row) => {
        const printed = all.map((values) => values[row]);
        if (printed.includes(null)) return null;
        return printed.every((one) => typeof one === 'string') ? join(printed) : undefined;
      });
    },
  };
}

/** A table's rows as its parts have them before the seal. */
export class CopiedRows {
  /** Each row's key. Undefined where only the server could spell it. */
  readonly key: Selection<string | undefined>;

  private constructor(
    private readonly run: Run,
    private readonly table: Table,
    private readonly plan: TablePlan,
    private readonly parts: RunPart[],
  ) {
    const key = keyColumnsOf(table.schema);
    this.key = joining(
      key.map(({ schema, index }) => [schema, index]),
      (printed) => {
        const texts = zip(key, printed).map(([{ logged }, one]) => logged.fromPrinted(one));
        return texts.includes(undefined) ? undefined : texts.join(valueSeparator);
      },
    );
  }

  static async open(run: Run, table: Table, tableNumber: number): Promise<CopiedRows> {
    const plan = await needReceipt(run.store, receipts.plan(run.id, tableNumber));
    const parts: RunPart[] = [];
    for (const range of plan.ranges.keys()) parts.push(...(await copiedParts(run, tableNumber, plan, range)));
    return new CopiedRows(run, table, plan, parts);
  }

  /** Whether each row is as the base has it. */
  get areCarried(): boolean {
    return this.plan.ranges.every(({ carried }) => carried);
  }

  /** The columns of a foreign key, or those that one references. */
  link(ordinals: number[]): Selection<LinkValue> & { values: LinkValues } {
    const { schema, columnNames } = this.table;
    const columns = ordinals.map((ordinal): [ColumnSchema, number] => {
      const index = schema.columns.findIndex(({ name }) => name === columnNames[ordinal]);
      const column = schema.columns[index];
      if (!column) throw new RangeError(`The parts lack the column ${ordinal}.`);
      return [column, index];
    });
    const values = new LinkValues(columns.map(([column]) => column));
    const general = joining(columns, (printed) => values.fromPrinted(printed));
    const [index = 0] = general.indexes;
    // Most foreign keys are one integer, and a string for each row would take most of a search's time.
    const integers = (batch: ColumnBatch): ByRow<LinkValue> => {
      const column = columnAt(batch, index);
      const { view, width } = column;
      if (width === 4) return byRow(column, batch.rows, (nth) => view.getInt32(4 * nth, true));
      return byRow(column, batch.rows, (nth) => {
        const at = width * nth;
        const value =
          width === 8
            ? view.getInt32(at + 4, true) * 2 ** 32 + view.getUint32(at, true)
            : view.getUint32(at + 1) * 2 ** 32 + view.getUint32(at + 5);
        if (Number.isSafeInteger(value)) return value;
        return String(width === 8 ? view.getBigInt64(at, true) : view.getBigUint64(at + 1));
      });
    };
    return { ...general, ...(values.isInteger ? { read: integers } : {}), values };
  }

  /** Reads only these columns. */
  async forEach(indexes: number[], use: (batch: ColumnBatch) => Promise<void> | void): Promise<void> {
    const { run, plan } = this;
    for (const part of this.parts.filter(({ rows }) => rows > 0)) {
      await usingPart(run, plan, part, async (key) => {
        const reader = await PartReader.peek(run.store, key, part, plan.schema.columns);
        for (const group of reader.groupRows.keys()) {
          for await (const batch of reader.batches(group, indexes)) {
            await use(batch);
            // The thread also watches for DDL.
            await setImmediate(undefined, { signal: run.signal });
          }
        }
      });
    }
  }
}

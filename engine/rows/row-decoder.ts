import { permanentError } from '../../contract/errors.ts';
import type { Key } from '../../contract/manifest.ts';
import { printable, quoteName, tableLabel } from '../../contract/names.ts';
import { zip } from '../../contract/zip.ts';
import { Column, ColumnBatch } from '../columns/batch.ts';
import { listAt, scratchFor } from '../columns/kernels.ts';
import type { FieldDefinition, PacketRows } from '../columns/packet-rows.ts';
import { helperType, typeOf, type ColumnType } from '../columns/types.ts';
import { SchemaChanged } from '../mysql/errors.ts';
import type { TableKey } from '../mysql/table-key.ts';
import { hasher } from './masks.ts';

interface SelectedField {
  name: string;
  sql: string;
  type: ColumnType;
  nullable: boolean;
  column: Column;
  /** For a helper field that holds originals: whose they are. */
  originalsOf?: Column;
  /** For a column that gets hashes: where its values go instead, and what hashes them. */
  masked?: { values: Column; hash: ReturnType<typeof hasher> };
}

/** With their headers. */
export const bytesOfPackets = ({ starts, ends, count }: PacketRows): number => ends[count - 1]! - starts[0]! + 4;

/** One byte of every row, all ORed together. */
function unionOfBits({ data, starts, count }: PacketRows, offset: number): number {
  let bits = 0;
  for (let row = 0; row < count; row++) bits |= data[starts[row]! + offset]!;
  return bits;
}

/** Marks in `present`, and lists in `rows`, the rows whose bit for NULL is clear. Returns how many. */
function findPresent({ data, starts, count }: PacketRows, bit: number, present: Uint8Array, rows: Int32Array): number {
  const [offset, shift] = [1 + (bit >> 3), bit & 7];
  let found = 0;
  for (let row = 0; row < count; row++) {
    rows[found] = row;
    found += present[row] = ~(data[starts[row]! + offset]! >> shift) & 1;
  }
  return found;
}

/** Says what to select from a table, and decodes the row packets that come back into one column batch. */
export class RowDecoder {
  readonly batch: ColumnBatch;
  /** The key of the last row decoded, if the table is read in key order. */
  lastKey?: Key;

  private readonly fields: SelectedField[];
  private readonly helpers: SelectedField[] = [];
  private readonly keyReaders: ((lastRow: number) => string)[];

  constructor(private readonly key: TableKey) {
    const { columns, masks } = key.table;
    const types = columns.map(typeOf);
    this.batch = new ColumnBatch(types.map((type) => type.width));
    const own = zip(columns, zip(types, this.batch.columns)).map(
      ([{ name, nullable }, [type, column]]): SelectedField => {
        const quoted = quoteName(name);
        const mask = masks?.find(({ column }) => column === name);
        if (mask?.method === 'null')
          return { name, sql: 'NULL', type: { ...type, accepts: () => true }, nullable, column };
        if (mask)
          return { name, sql: quoted, type, nullable, column, masked: { values: new Column(0), hash: hasher(mask) } };
        if (type.selectOriginal) this.addHelper(name, type.selectOriginal(quoted), column);
        return { name, sql: type.select?.(quoted) ?? quoted, type, nullable, column };
      },
    );
    this.keyReaders = (key.ordered ? key.columns : []).map(({ schema, quoted, rule }) => {
      const { fromBatch } = rule;
      const column = own.find(({ name }) => name === schema.name)?.column;
      if (!fromBatch || !column) {
        const helper = this.addHelper(schema.name, `CAST(${rule.select(quoted)} AS CHAR)`);
        return () => helper.bytesAt(helper.count - 1).toString();
      }
      return (lastRow) => {
        const original = column.originals.get(lastRow)?.split(':')[1];
        return fromBatch(original ? Buffer.from(original, 'hex') : column.bytesAt(column.count - 1));
      };
    });
    this.fields = [...own, ...this.helpers];
  }

  private addHelper(name: string, sql: string, originalsOf?: Column): Column {
    const column = new Column(0);
    this.helpers.push({ name, sql, type: helperType, nullable: true, column, originalsOf });
    return column;
  }

  get selectList(): string {
    return this.fields.map((field) => field.sql).join(', ');
  }

  checkFields(definitions: FieldDefinition[]): void {
    for (const [{ name, type }, definition] of zip(this.fields, definitions)) {
      if (!type.accepts(definition)) throw this.changed(name);
    }
  }

  decode(packets: PacketRows): void {
    const { count, starts, ends } = packets;
    const { batch } = this;
    const [size, listBytes] = [ends[count - 1]!, 4 * count];
    const scratch = scratchFor({
      ...{ packets: size, out: Math.max(size, 8 * count), list: 2 * listBytes },
      ...{ starts: listBytes, allRows: listBytes, someRows: listBytes },
    });
    packets.data.copy(scratch.bytes, scratch.packets, 0, size);
    const at = listAt(scratch, scratch.starts, count);
    const [allRows, someRows] = [listAt(scratch, scratch.allRows, count), listAt(scratch, scratch.someRows, count)];
    const { kernels, bytes, view, out, list } = scratch;
    // A row is a zero byte, a bit for each field that is NULL after two unused bits, and the other fields' values.
    const anyNull = new Uint8Array((this.fields.length + 9) >> 3);
    for (let byte = 0; byte < anyNull.length; byte++) anyNull[byte] = unionOfBits(packets, 1 + byte);
    for (let row = 0; row < count; row++) {
      at[row] = starts[row]! + 1 + anyNull.length;
      allRows[row] = row;
    }
    for (const helper of this.helpers) helper.column.clear();

    for (const [index, { name, type, nullable, column, originalsOf, masked }] of this.fields.entries()) {
      const firstRow = index < batch.columns.length ? batch.rows : 0;
      column.reserveRows(firstRow + count);
      const present = column.present.subarray(firstRow, firstRow + count);
      const hasNull = (anyNull[(index + 2) >> 3]! >> ((index + 2) & 7)) & 1;
      if (hasNull && !nullable) throw this.changed(name);
      if (!hasNull) present.fill(1);
      const rows = hasNull ? someRows : allRows;
      const values = hasNull ? findPresent(packets, index + 2, present, rows) : count;
      column.reserveBytes(values * column.width);
      masked?.values.clear();
      masked?.values.reserveRows(firstRow + count);
      type.decode({ kernels, bytes, view, out, list, at, rows, count: values }, masked?.values ?? column, firstRow);
      masked?.hash(masked.values, column);
      for (let value = 0; originalsOf && value < values; value++) {
        originalsOf.originals.set(batch.rows + rows[value]!, column.bytesAt(value).toString());
      }
    }

    for (let row = 0; row < count; row++) {
      if (at[row] !== ends[row])
        throw permanentError(`A row of ${tableLabel(this.key.table)} does not fit its schema.`);
    }
    batch.rows += count;
    if (this.key.ordered) this.lastKey = this.keyReaders.map((read) => read(batch.rows - 1));
  }

  private changed(column: string): SchemaChanged {
    const name = `${printable(column)} of ${tableLabel(this.key.table)}`;
    return new SchemaChanged(
      'permanent',
      `The schema changed: the column ${name} is no longer as it was. Start a new snapshot.`,
    );
  }
}

import { quoteName } from '../../contract/names.ts';
import { zip } from '../../contract/zip.ts';
import { equalsAmongOthers } from '../columns/key-rules.ts';
import { typeOf } from '../columns/types.ts';
import type { Table } from '../mysql/schema.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable } from '../mysql/sql.ts';
import { TableKey } from '../mysql/table-key.ts';
import { RowDecoder } from '../rows/row-decoder.ts';
import { columnsAt, keysOf } from './batch-values.ts';
import { markKeys, type KeyMarks } from './candidates.ts';
import { keyColumnsOf, valueSeparator } from './followed-key.ts';
import type { LineList } from './line-list.ts';

/** Few enough that the server seeks each in the foreign key's index. */
const valuesPerStatement = 200;

/**
 * An update that cascades into a table's key gives its rows keys that neither the log nor the parts have. This asks the
 * view for those of the rows that have these values in the foreign key. False if one could not be spelled.
 */
export async function findMovedKeys(
  session: Session,
  table: Table,
  ordinals: number[],
  arrived: LineList,
  marks: KeyMarks,
): Promise<boolean> {
  const schema = { ...table.schema, columns: keyColumnsOf(table.schema).map((column) => column.schema) };
  const [decoder, keys] = [new RowDecoder(new TableKey(schema)), keysOf(schema)];
  const columns = columnsAt(table, ordinals);
  const has = (line: string): string =>
    zip(columns, line.split(valueSeparator))
      .map(([[column], value]) => {
        const { key } = typeOf(column);
        return key && equalsAmongOthers(key, quoteName(column.name), value);
      })
      .join(' AND ');
  let isSure = true;
  for await (const lines of arrived.read()) {
    for (let first = 0; first < lines.length; first += valuesPerStatement) {
      const where = lines
        .slice(first, first + valuesPerStatement)
        .map(has)
        .join(' OR ');
      await session.readRows(`SELECT ${decoder.selectList} FROM ${quoteTable(schema)} WHERE ${where}`, {
        fields: (definitions) => decoder.checkFields(definitions),
        async rows(packets) {
          decoder.decode(packets);
          const found = keys.read(decoder.batch);
          decoder.batch.clear();
          if (!(await markKeys(found, marks))) isSure = false;
        },
      });
    }
  }
  return isSure;
}

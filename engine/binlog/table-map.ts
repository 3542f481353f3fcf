import type { TableName } from '../../contract/names.ts';
import { packedDecimalSize } from '../columns/logged-values.ts';
import type { Cursor } from './events.ts';

/** How one column's values lie in a row image. */
export interface LoggedColumn {
  /** The log's code for its type. For CHAR, ENUM and SET, which share one, their own. */
  code: number;
  /** The bytes of a value if that is fixed; else those of the length that precedes it, negated. */
  size: number;
}

export const jsonCode = 245;

const fixedSizes: Record<number, number> = { 1: 1, 2: 2, 3: 4, 8: 8, 9: 3, 10: 3, 13: 1 };
/** TIMESTAMP, DATETIME and TIME, without their fractions. */
const temporalSizes: Record<number, number> = { 17: 4, 18: 5, 19: 3 };

/** Undefined for a type of unknown size, such as the temporal ones of before MySQL 5.6. */
function readColumn(code: number, metadata: Cursor): LoggedColumn | undefined {
  const sized = (size: number): LoggedColumn => ({ code, size });
  if (code in fixedSizes) return sized(fixedSizes[code]!);
  if (code in temporalSizes) return sized(temporalSizes[code]! + Math.ceil(metadata.whole(1) / 2));
  switch (code) {
    case 4: // FLOAT
    case 5: // DOUBLE
      return sized(metadata.whole(1));
    case 15: // VARCHAR
      return sized(metadata.whole(2) > 255 ? -2 : -1);
    case 16: // BIT
      return sized(Math.sign(metadata.whole(1)) + metadata.whole(1));
    case 246:
      return sized(packedDecimalSize(metadata.whole(1), metadata.whole(1)));
    case 242: // VECTOR
    case jsonCode:
    case 252: // BLOB
    case 255: // GEOMETRY
      return sized(-metadata.whole(1));
    case 254: {
      // Two bits of the real type are inverted to hold the high bits of a CHAR's length.
      const [real, length] = [metadata.whole(1), metadata.whole(1)];
      if (real === 247 || real === 248) return { code: real, size: length };
      return sized((real & 0x30) === 0x30 ? -1 : -2);
    }
  }
  return undefined;
}

/** Reads a table map from after its table id and flags. */
export function readTableMap(body: Cursor): TableName & { columns?: LoggedColumn[] } {
  const name = (): string =>
    body
      .take(body.packed() + 1)
      .toString()
      .slice(0, -1);
  const [database, table] = [name(), name()];
  const codes = body.take(body.packed());
  const end = body.packed() + body.at;
  const columns: LoggedColumn[] = [];
  for (const code of codes) {
    const column = readColumn(code, body);
    if (!column) return { database, table };
    columns.push(column);
  }
  return { database, table, columns: body.at === end ? columns : undefined };
}

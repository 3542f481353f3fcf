import type { TableName } from '../../contract/names.ts';
import { packedDecimalSize } from '../columns/logged-values.ts';
import { typeCodes } from '../columns/type-codes.ts';
import type { Cursor } from './events.ts';

/** How one column's values lie in a row image. */
export interface LoggedColumn {
  /** The log's code for its type. For CHAR, ENUM and SET, which share one, their own. */
  code: number;
  /** The bytes of a value if that is fixed; else those of the length that precedes it, negated. */
  size: number;
}

const fixedSizes: Record<number, number> = {
  [typeCodes.tiny]: 1,
  [typeCodes.short]: 2,
  [typeCodes.int24]: 3,
  [typeCodes.long]: 4,
  [typeCodes.longlong]: 8,
  [typeCodes.date]: 3,
  [typeCodes.year]: 1,
};
/** Without their fractions. */
const temporalSizes: Record<number, number> = {
  [typeCodes.timestamp2]: 4,
  [typeCodes.datetime2]: 5,
  [typeCodes.time2]: 3,
};

/** Undefined for a type of unknown size, such as the temporal ones of before MySQL 5.6. */
function readColumn(code: number, metadata: Cursor): LoggedColumn | undefined {
  const sized = (size: number): LoggedColumn => ({ code, size });
  const [fixed, temporal] = [fixedSizes[code], temporalSizes[code]];
  if (fixed) return sized(fixed);
  if (temporal) return sized(temporal + Math.ceil(metadata.whole(1) / 2));
  switch (code) {
    case typeCodes.float:
    case typeCodes.double:
      return sized(metadata.whole(1));
    case typeCodes.varchar:
      return sized(metadata.whole(2) > 255 ? -2 : -1);
    case typeCodes.bit:
      return sized(Math.sign(metadata.whole(1)) + metadata.whole(1));
    case typeCodes.newDecimal:
      return sized(packedDecimalSize(metadata.whole(1), metadata.whole(1)));
    case typeCodes.vector:
    case typeCodes.json:
    case typeCodes.blob:
    case typeCodes.geometry:
      return sized(-metadata.whole(1));
    case typeCodes.string: {
      // Two bits of the real type are inverted to hold the high bits of a CHAR's length.
      const [real, length] = [metadata.whole(1), metadata.whole(1)];
      if (real === typeCodes.enum || real === typeCodes.set) return { code: real, size: length };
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

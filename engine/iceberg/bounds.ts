import { isUtf8 } from 'node:buffer';
import type { ColumnSchema } from '../../contract/manifest.ts';
import type { ColumnBounds } from '../../contract/mirror-format.ts';
import { sum } from '../../contract/sums.ts';
import { typeOf, type ParquetColumn } from '../columns/types.ts';
import { compareStored, type StoredStatistics } from '../parquet/statistics.ts';

/** As many as Iceberg's own writers describe. */
const boundedColumns = 100;

/** Iceberg stores a value as Parquet does, but a decimal big-endian and in the fewest bytes. */
function inIcebergForm({ type, converted_type }: Omit<ParquetColumn, 'name'>, stored: Buffer): Buffer {
  if (converted_type !== 'DECIMAL') return stored;
  let bytes = type === 'FIXED_LEN_BYTE_ARRAY' ? stored : Buffer.from(stored).reverse();
  while (bytes.length > 1 && bytes.readInt8(0) === bytes.readInt8(1) >> 7) bytes = bytes.subarray(1);
  return bytes;
}

/** A part's bounds, from the statistics of its row groups. */
export function boundsOf(columns: ColumnSchema[], groups: StoredStatistics[][]): ColumnBounds {
  return columns.slice(0, boundedColumns).map((column, index) => {
    const { parquet } = typeOf(column);
    const chunks = groups.flatMap((group) => group[index] ?? []);
    const nulls = sum(chunks.map(({ field_3 }) => Number(field_3)));
    const sorted = chunks
      .flatMap(({ field_5, field_6 }) => [field_6, field_5].flatMap((bound) => (bound ? [Buffer.from(bound)] : [])))
      .sort((one, other) => compareStored(parquet.type, one, other));
    // A reader would put U+FFFD for bytes that are no text, and so could skip the wrong part.
    const isReadable = parquet.converted_type !== 'UTF8' || sorted.every((bound) => isUtf8(bound));
    const [lower, upper] = [sorted[0], sorted.at(-1)].map((bound) => bound && inIcebergForm(parquet, bound));
    return lower && upper && isReadable ? [nulls, lower.toString('base64'), upper.toString('base64')] : [nulls];
  });
}

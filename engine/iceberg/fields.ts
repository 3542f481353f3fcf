import type { ColumnSchema } from '../../contract/manifest.ts';
import type { Field } from '../../contract/mirror-format.ts';
import { typeOf } from '../columns/types.ts';

/** It follows from how a part stores the column. */
export function icebergType(column: ColumnSchema): string {
  const { type, converted_type, logical_type: logical } = typeOf(column).parquet;
  if (logical?.type === 'DECIMAL') return `decimal(${logical.precision}, ${logical.scale})`;
  if (logical?.type === 'TIMESTAMP') return logical.isAdjustedToUTC ? 'timestamptz' : 'timestamp';
  if (converted_type === 'DATE') return 'date';
  if (converted_type === 'UTF8') return 'string';
  const plain = { BOOLEAN: 'boolean', INT32: 'int', INT64: 'long', FLOAT: 'float', DOUBLE: 'double' };
  return type === 'BYTE_ARRAY' || type === 'FIXED_LEN_BYTE_ARRAY' ? 'binary' : plain[type];
}

/** Whether Iceberg lets a field go from one type to the other. */
function canBecome(from: string, to: string): boolean {
  if (from === to || ['int long', 'float double'].includes(`${from} ${to}`)) return true;
  const [old, now] = [from, to].map((type) => /^decimal\((\d+), (\d+)\)$/.exec(type));
  return Boolean(old && now && old[2] === now[2] && Number(old[1]) < Number(now[1]));
}

/**
 * A column keeps the id of the earlier field with its name, if Iceberg can promote that one's type. Any other gets an id
 * that was never used, a renamed column too: nothing tells it from a new one in a dropped one's place.
 */
export function assignFields(columns: ColumnSchema[], earlier: Field[], lastFieldId: number): Field[] {
  const unused = new Set(earlier);
  return columns.map((column) => {
    const [{ name }, type] = [column, icebergType(column)];
    const same = [...unused].find((field) => field.name.toLowerCase() === name.toLowerCase());
    if (same) unused.delete(same);
    return { id: same && canBecome(same.type, type) ? same.id : ++lastFieldId, name, type };
  });
}

export interface IcebergSchema {
  type: 'struct';
  'schema-id': number;
  fields: (Field & { required: false })[];
}

/** No field is required, so that every change of a table is one that Iceberg allows. */
export const icebergSchema = ({ id, fields }: { id: number; fields: Field[] }): IcebergSchema => ({
  type: 'struct',
  'schema-id': id,
  fields: fields.map((field) => ({ ...field, required: false })),
});

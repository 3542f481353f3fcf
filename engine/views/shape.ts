import type { TableSchema } from '../../contract/manifest.ts';
import type { Field, MirrorIndex, PartitionSpec } from '../../contract/mirror-format.ts';
import { nameOfView, type ViewDefinition } from '../../contract/views.ts';

import { fieldsOf, type Earlier } from '../repository/next-state.ts';
import { isSameJson } from '../store/receipts.ts';
import { grainOf } from './partitions.ts';
import { dateColumnOf, type ResultColumn } from './result.ts';

// How a view's result is laid out as an Iceberg table.

export interface Shape {
  view: ViewDefinition;
  columns: ResultColumn[];
}

export const schemaOfView = ({ view, columns }: Shape): TableSchema => ({
  ...{ ...nameOfView(view), engine: 'DuckDB', createTable: '', databaseCollation: 'binary', excludedColumns: [] },
  columns: columns.map(({ name, type }) => ({
    name,
    type,
    nullable: true,
    generated: false,
    charset: type === 'longtext' ? 'utf8mb4' : undefined,
  })),
});

export function partitioningOf({ view, columns }: Shape, fields: Field[]): PartitionSpec | undefined {
  const [date, grain] = [fields.find(({ name }) => name === dateColumnOf(view, columns)?.name), grainOf(view)];
  if (!date) return undefined;
  return grain === 'day'
    ? { sourceId: date.id, name: date.name, transform: 'identity' }
    : { sourceId: date.id, name: `${date.name}_${grain}`, transform: grain };
}

/** The view's index, unless it has other columns or other partitions: then none of its files can stay. */
export function fittingIndex(shape: Shape, earlier: Earlier): MirrorIndex | undefined {
  const [{ index }, schema] = [earlier, schemaOfView(shape)];
  const [was, now] = [
    index?.iceberg.specs?.[(index.iceberg.state.specId ?? 0) - 1],
    partitioningOf(shape, fieldsOf(schema, earlier)),
  ];
  return isSameJson(
    [index?.schema.columns, was?.sourceId, was?.transform],
    [schema.columns, now?.sourceId, now?.transform],
  )
    ? index
    : undefined;
}

import type { ColumnSchema } from '../../contract/manifest.ts';
import { zip } from '../../contract/zip.ts';
import type { RowsKind } from '../binlog/events.ts';
import { absent, type Image, type RowImages } from '../binlog/row-images.ts';
import type { LoggedColumn } from '../binlog/table-map.ts';
import type { ReadLogged } from '../columns/logged-values.ts';
import { typeOf } from '../columns/types.ts';
import { valueSeparator } from './followed-key.ts';

// Reads a few columns of a logged row as a key's text.

export interface ColumnReader {
  ordinal: number;
  read: ReadLogged;
}

/** A statement must be able to hold many keys. */
const maxKeyLength = 2 ** 16;

/** Undefined unless the table map has these columns' types at these ordinals. */
export function readersFor(
  schemas: ColumnSchema[],
  ordinals: number[],
  columns: LoggedColumn[] = [],
): ColumnReader[] | undefined {
  const readers = zip(schemas, ordinals).flatMap(([schema, ordinal]) => {
    const { logged } = typeOf(schema);
    return logged?.codes.some((code) => code === columns[ordinal]?.code) ? { ordinal, read: logged.read } : [];
  });
  return readers.length === schemas.length ? readers : undefined;
}

/** Only MariaDB writes this version of an update. Its minimal images omit what a trigger or a default has changed. */
export const isInDoubt = ({ after }: RowImages, kind: RowsKind, ordinal: number): boolean =>
  kind.change === 'update' && !kind.hasExtra && after.starts[ordinal] === absent;

/** A minimal after-image leaves out the columns that stay as they were `earlier`. */
export function keyIn(key: ColumnReader[], data: Buffer, image: Image, earlier = image): string | undefined {
  let text: string | undefined;
  for (const { ordinal, read } of key) {
    const value = (image.starts[ordinal] === absent ? earlier : image).textOf(data, ordinal, read);
    if (value === undefined) return undefined;
    text = text === undefined ? value : text + valueSeparator + value;
  }
  return text !== undefined && text.length <= maxKeyLength ? text : undefined;
}

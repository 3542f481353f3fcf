import type { ColumnSchema, TableSchema } from '../../contract/manifest.ts';
import { quoteName } from '../../contract/names.ts';
import type { Reason } from '../../contract/reasons.ts';
import type { KeyRule } from '../columns/key-rules.ts';
import type { LoggedKey } from '../columns/logged-keys.ts';
import { typeOf } from '../columns/types.ts';
import { keyColumnNamed } from '../mysql/key-column.ts';

export interface FollowedColumn {
  schema: ColumnSchema;
  /** Among the columns of a part. */
  index: number;
  quoted: string;
  rule: KeyRule;
  logged: LoggedKey;
}

/** Every column of a table's key, or why a change to the table cannot be pinned to a key. */
export function followedKey({ key, columns }: TableSchema): FollowedColumn[] | Reason {
  if (!key) return { code: 'noKey' };
  if (!key.sorted) return { code: 'hashKey' };
  const followed: FollowedColumn[] = [];
  for (const { name } of key.columns) {
    const schema = keyColumnNamed(columns, name);
    const { key: rule, logged } = typeOf(schema);
    if (!rule || !logged) return { code: 'unfollowedKey', column: name };
    followed.push({ schema, index: columns.indexOf(schema), quoted: quoteName(name), rule, logged });
  }
  return followed;
}

/** For a table that has dirty keys. */
export const keyColumnsOf = (schema: TableSchema): FollowedColumn[] => followedKey(schema) as FollowedColumn[];

/** Between the values of a key, or of a fingerprint, when it is one piece of text. No value has it. */
export const valueSeparator = ',';

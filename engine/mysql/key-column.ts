import type { ColumnSchema } from '../../contract/manifest.ts';
import type { KeyRule } from '../columns/key-rules.ts';

export interface KeyColumn {
  schema: ColumnSchema;
  quoted: string;
  rule: KeyRule;
  descending: boolean;
  /** How many characters, or bytes, the index holds of it; unset if all. */
  prefix?: number;
}

/** Unicode text as a value of the column. A character that the column cannot hold becomes `?`, so it is only a guess. */
export const textLiteral = ({ schema }: KeyColumn, text: string): string =>
  `CONVERT(_utf8mb4 x'${Buffer.from(text).toString('hex')}' USING ${schema.charset}) COLLATE ${schema.collation}`;

import type { TableSchema } from '../../../contract/manifest.ts';
import { nameKey } from '../../../contract/names.ts';
import type { Because, Reason } from '../../../contract/reasons.ts';
import { followedKey } from '../../changes/followed-key.ts';
import type { SourceTables } from './source-tables.ts';

/** What can be said of a seal before its run starts. */
export interface Forecast {
  isUsable: boolean;
  /** 0 if the server never expires the log by age. */
  retentionSeconds: number;
  /** The tables that the seal reads whole: `always`, or if they change during the run. */
  serial: (Because & { always: boolean })[];
}

export function foresee({ log, tables, cascades, ignoreCase }: SourceTables): Forecast {
  const parents = new Map(cascades.map(({ child, parent }) => [nameKey(child, ignoreCase), parent]));
  const whyIfWritten = (schema: TableSchema): Reason | undefined => {
    if (log.format !== 'ROW') return { code: 'statementFormat', format: log.format };
    const [key, parent] = [followedKey(schema), parents.get(nameKey(schema, ignoreCase))];
    return Array.isArray(key) ? parent && { code: 'hasParent', parent } : key;
  };
  const serial = tables.flatMap(({ schema, fate }) => {
    const always = fate.kind === 'readInSeal';
    const reason = always ? fate.reason : whyIfWritten(schema);
    return reason ? { name: schema, reason, always } : [];
  });
  return { isUsable: !log.obstacle, retentionSeconds: log.retentionSeconds, serial };
}

import { nameKey, tableLabel, type TableName } from '../../../contract/names.ts';
import { formatAge } from '../../../contract/units.ts';
import { followedKey } from '../../changes/followed-key.ts';
import { notesByReason } from './serial.ts';
import type { SourceTables } from './source-tables.ts';

/** What can be said of a seal before its run starts. */
export interface Forecast {
  isUsable: boolean;
  /** 0 if the server never expires the log by age. */
  retentionSeconds: number;
  /** Those two in words. */
  log: string;
  /** The tables that the seal reads whole: `always`, or if they change during the run. */
  serial: (TableName & { reason: string; always: boolean })[];
  /** Those in words. */
  notes: string[];
}

export function foresee({ log, tables, cascades, ignoreCase }: SourceTables): Forecast {
  const parents = new Map(cascades.map(({ child, parent }) => [nameKey(child, ignoreCase), parent]));
  const serial = tables.flatMap(({ schema, serial: known }) => {
    const [key, parent] = [followedKey(schema), parents.get(nameKey(schema, ignoreCase))];
    const reason =
      known ??
      (log.format === 'ROW'
        ? undefined
        : `binlog_format is ${log.format}, and a write that is logged as a statement can reach any table. Set it to ROW`) ??
      (typeof key === 'string' ? key : undefined) ??
      (parent && `changes to ${tableLabel(parent)} cascade to it, and the log does not show those`);
    return reason ? { database: schema.database, table: schema.table, reason, always: known !== undefined } : [];
  });
  const notes = (always: boolean, what: string): string[] =>
    notesByReason(
      what,
      serial.filter((table) => table.always === always).map((table) => ({ name: table, reason: table.reason })),
    );
  const { obstacle, retentionSeconds } = log;
  const kept =
    retentionSeconds > 0 ? `kept for ${formatAge(1000 * retentionSeconds)}` : 'with no expiry set on the server';
  return {
    ...{ isUsable: !obstacle, retentionSeconds, log: obstacle ? 'not usable.' : `usable, ${kept}.`, serial },
    notes: [
      ...notes(true, 'read serially inside the seal'),
      ...notes(false, 'read serially inside the seal if written during the run'),
    ],
  };
}

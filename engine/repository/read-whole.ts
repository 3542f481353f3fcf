import type { Manifest } from '../../contract/manifest.ts';
import { tableLabel } from '../../contract/names.ts';
import type { ReadWhole } from '../../contract/results.ts';

/** The tables that a snapshot's run read whole, those with the most rows first. */
export const tablesReadWhole = ({ tables }: Manifest): ReadWhole[] =>
  tables
    .flatMap((entry) => (entry.readWhole ? { table: tableLabel(entry), rows: entry.rows, why: entry.readWhole } : []))
    .sort((one, other) => other.rows - one.rows);

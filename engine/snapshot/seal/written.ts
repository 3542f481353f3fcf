import type { LogPosition } from '../../../contract/manifest.ts';
import type { Reason } from '../../../contract/reasons.ts';
import { LogLost, LogReader } from '../../binlog/log-reader.ts';
import { isBefore } from '../../binlog/position.ts';
import { Changes } from '../../changes/changes.ts';
import type { Table } from '../../mysql/schema.ts';
import type { Cascade } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';

export interface Stretch {
  tables: Table[];
  cascades: Cascade[];
  ignoreCase: boolean;
  /** A floor from before the tables and the cascades were read. From here on, whatever may be a DDL counts. */
  defined: LogPosition;
  /** From here on, changed rows count too. */
  floor: LogPosition;
  ceiling: LogPosition;
}

/** What says that rows changed, and that no definition did. */
const ofRows: Reason['code'][] = ['noKey', 'parentChanged'];

/** The tables that a stretch of the log may have changed, each with why, unless the log simply has its rows. */
export async function findWritten(run: Run, stretch: Stretch): Promise<Map<Table, Reason | undefined>> {
  const { cascades, ignoreCase, defined, floor, ceiling } = stretch;
  const written = new Map<Table, Reason | undefined>();
  const all = (reason: Reason): typeof written => new Map(stretch.tables.map((table) => [table, reason]));
  if (isBefore(ceiling, floor) || isBefore(floor, defined)) return all({ code: 'logReset', file: floor.file });
  if (!isBefore(defined, ceiling)) return written;

  const reader = new LogReader(run, defined);
  /** Each stretch starts afresh, so an XA transaction that is prepared in the first and commits in the second is seen. */
  const readTo = (end: LogPosition, countsRows: boolean): Promise<void> => {
    // Without its key, no row of a table is decoded.
    const tables = stretch.tables.map((table) => ({
      ...{ ...table, schema: { ...table.schema, key: undefined } },
      ...{ floor: defined, table },
    }));
    const mark = ({ table }: { table: Table }, reason: Reason): void => {
      const isRows = ofRows.includes(reason.code);
      if (!written.has(table) && (countsRows || !isRows)) written.set(table, isRows ? undefined : reason);
    };
    const changes = new Changes<(typeof tables)[number]>({ tables, cascades, ignoreCase, start: run.start }, reader, {
      key: (table) => mark(table, { code: 'noKey' }),
      whole: mark,
      pause: () => undefined,
    });
    return reader.readTo(end, changes.onEvent);
  };
  try {
    if (isBefore(defined, floor)) await readTo(floor, false);
    if (isBefore(floor, ceiling)) await readTo(ceiling, true);
  } catch (error) {
    if (error instanceof LogLost) return all(error.reason);
    throw error;
  }
  return written;
}

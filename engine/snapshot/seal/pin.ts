import { transientError } from '../../../contract/errors.ts';
import type { LogPosition } from '../../../contract/manifest.ts';
import { nameKey } from '../../../contract/names.ts';
import { formatAge } from '../../../contract/units.ts';
import { logEnd } from '../../binlog/status.ts';
import { selectTables, type Selection } from '../../mysql/catalog.ts';
import { errnos, hasErrno, isSchemaChange } from '../../mysql/errors.ts';
import { GaveWay, givingWay, touchTables } from '../../mysql/give-way.ts';
import type { Session } from '../../mysql/session.ts';
import { quoteTable } from '../../mysql/sql.ts';
import type { Survey } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';

/** The source at one instant. */
export interface View {
  selection: Selection;
  instant: string;
  /** Unset if the log is not usable. */
  ceiling?: LogPosition;
}

export interface PinOptions {
  survey: Survey;
  hasLog: boolean;
  deadlineMs: number;
}

/** The server ends the transaction of a worker that has been silent for this long. */
const silenceSeconds = 10;
/** What a connection's buffers hold, and so how far the server can be ahead of a paced read. */
const bufferedBytes = 16 * 2 ** 20;

const tablesMoved = (): Error => transientError('Tables were created, dropped or renamed just as the seal began.');

/** Runs `use` inside one read-only transaction, whose view is the snapshot. It gives way to a DDL, and has a deadline. */
export async function pinned<Result>(
  run: Run,
  session: Session,
  options: PinOptions,
  use: (view: View) => Promise<Result>,
): Promise<Result> {
  const { tables: begun, ignoreCase } = options.survey;
  const earlier = begun.map(({ schema }) => schema);
  const select = (): Promise<Selection> => selectTables(session, run.start.input, earlier);
  const namesOf = ({ tables }: Selection): string =>
    tables
      .map((name) => nameKey(name, ignoreCase))
      .sort()
      .join('\0');
  const expected = await select();
  // A stale table is not read, and so needs no lock.
  const stale = new Set(
    begun.filter(({ fate }) => fate.kind === 'stale').map(({ schema }) => nameKey(schema, ignoreCase)),
  );
  const tables = expected.tables.filter((name) => !stale.has(nameKey(name, ignoreCase)));
  const silence = silenceSeconds + Math.ceil(bufferedBytes / (run.pace.maxBytesPerSecond ?? Infinity));
  await session.query(`SET lock_wait_timeout = 1, wait_timeout = ${silence}`);

  const late = transientError(`The seal did not end within ${formatAge(options.deadlineMs)}.`);
  const deadline = setTimeout(() => session.abort(late), Math.min(options.deadlineMs, 2 ** 31 - 1));
  const pings = setInterval(() => session.ping(), 2000);
  try {
    return await givingWay(session, tables, async () => {
      // Every lock comes before the view. A table that is swapped in after the view opens shows no rows, and no error.
      await session.query('START TRANSACTION READ ONLY');
      await touchTables(session, tables);
      if (tables[0]) await session.query(`SELECT 1 FROM ${quoteTable(tables[0])} LIMIT 1`);
      const [now] = await session.row<[string]>('SELECT UTC_TIMESTAMP(3)');
      const instant = `${now.replace(' ', 'T')}Z`;
      const ceiling = options.hasLog ? await logEnd(session) : undefined;
      const selection = await select();
      if (namesOf(selection) !== namesOf(expected)) throw tablesMoved();
      return use({ selection, instant, ceiling });
    });
  } catch (error) {
    if (hasErrno(error, errnos.lockWaitTimeout, errnos.deadlock)) throw new GaveWay(tables);
    throw isSchemaChange(error) ? tablesMoved() : error;
  } finally {
    clearTimeout(deadline);
    clearInterval(pings);
  }
}

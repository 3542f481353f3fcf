import { setTimeout as sleep } from 'node:timers/promises';
import { RangesnapError } from '../../contract/errors.ts';
import { someOf, tableLabel, type TableName } from '../../contract/names.ts';
import { errnos, hasErrno } from './errors.ts';
import { withSession, type Session } from './session.ts';
import { quoteTable, quoteText } from './sql.ts';

const intervalMs = 500;
const tablesPerStatement = 200;

export class GaveWay extends RangesnapError {
  constructor(tables: TableName[]) {
    super('transient', `A read of ${someOf(tables.map(tableLabel), 3)} gave way to a DDL or a lock.`);
  }
}

function touches(tables: TableName[]): string[] {
  return Array.from({ length: Math.ceil(tables.length / tablesPerStatement) }, (_, nth) =>
    tables
      .slice(nth * tablesPerStatement, (nth + 1) * tablesPerStatement)
      .map((table) => `(SELECT 1 FROM ${quoteTable(table)} LIMIT 0)`)
      .join(' UNION ALL '),
  );
}

/** Takes each table's metadata lock, for as long as the statement or its transaction lasts, and reads no row. */
export async function touchTables(session: Session, tables: TableName[]): Promise<void> {
  for (const sql of touches(tables)) await session.query(sql);
}

export interface Company {
  /** More connections that take part in the read, and end with it. The list may grow meanwhile. */
  others?: Session[];
  /** More tables, whose writers are meant to wait. Preparing a statement queues behind a DDL, but not behind those. */
  locked?: TableName[];
}

/**
 * Runs a read that may take long and cannot be cut into short ones. A DDL would queue behind it, and the application
 * behind the DDL, so a second connection keeps trying the tables: when that has to wait a second, the read is killed
 * and fails with GaveWay. A read that ends within half a second never needs the second connection.
 */
export async function givingWay<Result>(
  session: Session,
  tables: TableName[],
  read: () => Promise<Result>,
  { others = [], locked = [] }: Company = {},
): Promise<Result> {
  const finished = new AbortController();
  const pause = (): Promise<boolean> => sleep(intervalMs, true, { signal: finished.signal }).catch(() => false);

  const watch = async (watcher: Session): Promise<void> => {
    try {
      await watcher.query('SET lock_wait_timeout = 1');
      do {
        await touchTables(watcher, tables);
        for (const sql of touches(locked)) await watcher.query(`PREPARE touch FROM ${quoteText(sql)}`);
      } while (await pause());
    } catch (error) {
      if (finished.signal.aborted || !hasErrno(error, errnos.lockWaitTimeout)) throw error;
      const [all, gaveWay] = [[session, ...others], new GaveWay([...tables, ...locked])];
      for (const one of all) one.abort(gaveWay, watcher);
      await Promise.all(all.map((one) => one.close()));
    }
  };
  const watching = pause()
    .then((isLong) => (isLong ? withSession(session.server, undefined, watch) : undefined))
    .catch((error: Error) =>
      finished.signal.aborted ? undefined : [session, ...others].forEach((one) => one.abort(error)),
    );

  const { patienceMs } = session;
  session.patienceMs = 0;
  try {
    return await read();
  } finally {
    session.patienceMs = patienceMs;
    finished.abort();
    await watching;
  }
}

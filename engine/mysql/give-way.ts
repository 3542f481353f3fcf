import { setTimeout as sleep } from 'node:timers/promises';
import { RangesnapError } from '../../contract/errors.ts';
import { someOf, tableLabel, type TableName } from '../../contract/names.ts';
import { formatCount } from '../../contract/units.ts';
import { errnos, hasErrno } from './errors.ts';
import { Privileges } from './privileges.ts';
import { withSession, type Session } from './session.ts';
import { quoteTable, quoteText } from './sql.ts';

const intervalMs = 500;
const tablesPerStatement = 200;
/** About how long the server takes to touch a table that is not in its cache. */
const touchMs = 0.3;
const tablesBetweenLooks = 2000;

const wordsOf = (text: string): string[] => text.toLowerCase().match(/[\p{L}\p{N}_$]+/gu) ?? [];

/** Thrown when a read was killed so that a DDL or LOCK TABLES that was waiting behind it could proceed. */
export class GaveWay extends RangesnapError {
  constructor(tables: TableName[]) {
    super('transient', `A read of ${someOf(tables.map(tableLabel), 3)} gave way to a DDL or a lock.`);
  }
}

function touchStatements(tables: TableName[]): string[] {
  return Array.from({ length: Math.ceil(tables.length / tablesPerStatement) }, (_, nth) =>
    tables
      .slice(nth * tablesPerStatement, (nth + 1) * tablesPerStatement)
      .map((table) => `(SELECT 1 FROM ${quoteTable(table)} LIMIT 0)`)
      .join(' UNION ALL '),
  );
}

/**
 * Takes each table's metadata lock without reading a row. The locks last until the statement or its transaction ends.
 */
export async function touchTables(session: Session, tables: TableName[]): Promise<void> {
  for (const sql of touchStatements(tables)) await session.query(sql);
}

/**
 * Touches the tables if the process list shows that some statement waits for a lock. The list is read again after each batch of
 * tables, and the tables that a waiting statement names are touched at once, so that a DDL need not wait for the whole sweep.
 */
async function touchWhileAnyoneWaits(watcher: Session, tables: TableName[], finished: AbortSignal): Promise<void> {
  for (let first = 0; first < tables.length && !finished.aborted; first += tablesBetweenLooks) {
    const waiting = await watcher.query(`SELECT LEFT(INFO, 10000) FROM information_schema.PROCESSLIST
      WHERE STATE LIKE 'Waiting for%lock' OR STATE LIKE 'Waiting for table%'`);
    if (waiting.length === 0) return;
    const words = new Set(wordsOf(waiting.join(' ')));
    const named = tables.filter(({ table }) => wordsOf(table).every((word) => words.has(word)));
    await touchTables(watcher, [...named, ...tables.slice(first, first + tablesBetweenLooks)]);
  }
}

/** A note for a run whose watcher must touch so many tables that a DDL may wait for longer than the usual 3 seconds. */
export function slowWatchNotes(tables: number, privileges: Privileges): string[] {
  const seconds = Math.ceil((intervalMs + tables * touchMs) / 1000) + 1;
  if (seconds <= 3 || privileges.hasAny(['PROCESS'])) return [];
  return [
    `With ${formatCount(tables)} tables, a DDL may wait about ${seconds} seconds for the run's final transaction, and queries on ` +
      'its table wait behind it. To cut that to 3 seconds, grant the user PROCESS ON *.*.',
  ];
}

export interface GiveWayOptions {
  /**
   * Other connections that take part in the read, and are killed with it. The caller may add to the list during the
   * read.
   */
  others?: Session[];
  /**
   * Tables that the caller has locked against writes on purpose. These are watched with PREPARE, which queues behind a
   * waiting DDL but not behind the waiting writers.
   */
  locked?: TableName[];
}

/**
 * Runs a long read that cannot be split into short statements, and kills the read if it blocks a DDL. A DDL would queue
 * behind the read's metadata lock, and the application would queue behind the DDL. So a second connection keeps
 * touching the tables, and when a touch has waited for a second, the read fails with GaveWay. A read that ends within
 * half a second never opens the second connection.
 */
export async function givingWay<Result>(
  session: Session,
  tables: TableName[],
  read: () => Promise<Result>,
  { others = [], locked = [] }: GiveWayOptions = {},
): Promise<Result> {
  const finished = new AbortController();
  const pause = (): Promise<boolean> => sleep(intervalMs, true, { signal: finished.signal }).catch(() => false);

  const watch = async (watcher: Session): Promise<void> => {
    try {
      await watcher.query('SET lock_wait_timeout = 1');
      // Touching thousands of tables takes seconds. The process list can spare that, but shows other users only with PROCESS.
      const usesProcessList =
        tables.length > tablesPerStatement && (await Privileges.read(watcher)).hasAny(['PROCESS']);
      do {
        await (usesProcessList
          ? touchWhileAnyoneWaits(watcher, tables, finished.signal)
          : touchTables(watcher, tables));
        for (const sql of touchStatements(locked)) await watcher.query(`PREPARE touch FROM ${quoteText(sql)}`);
      } while (await pause());
    } catch (error) {
      if (finished.signal.aborted || !hasErrno(error, errnos.lockWaitTimeout)) throw error;
      const all = [session, ...others];
      const gaveWay = new GaveWay([...tables, ...locked]);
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

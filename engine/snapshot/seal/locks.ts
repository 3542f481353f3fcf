import { transientError, usageError } from '../../../contract/errors.ts';
import { someOf, tableLabel } from '../../../contract/names.ts';
import { CascadeGraph } from '../../changes/cascade-graph.ts';
import { readCascades } from '../../changes/cascades.ts';
import { errnos, hasErrno, isDenied } from '../../mysql/errors.ts';
import type { Table } from '../../mysql/schema.ts';
import type { Session } from '../../mysql/session.ts';
import { quoteTable } from '../../mysql/sql.ts';
import type { Run } from '../../run/run.ts';
import { lockGrants } from '../inspect/grants.ts';
import { redescribe } from './candidates.ts';
import type { Opened, Opening } from './quiet-window.ts';
import type { Views } from './views.ts';

// These are the server's metadata locks. With autocommit off, InnoDB would add its own, and end the application's
// transactions as deadlocked.

/** For getting every lock. */
const waitMs = 2000;
/** For that, and for opening the views. The rest of 3 s is for the server to hear that the time is up. */
const holdMs = 2600;

interface Lock {
  tables: Table[];
  session: Session;
}

/** False if the time ran out. The connection is then gone, and its locks with it. */
async function take({ tables, session }: Lock, until: number, late: Error): Promise<boolean> {
  const timer = setTimeout(() => session.abort(late), until - performance.now());
  try {
    await session.query(`LOCK TABLES ${tables.map(({ schema }) => `${quoteTable(schema)} READ`).join(', ')}`);
    return true;
  } catch (error) {
    if (error === late || hasErrno(error, errnos.lockWaitTimeout, errnos.deadlock)) return false;
    if (!isDenied(error)) throw error;
    const names = tables.map(({ schema }) => schema);
    throw usageError({ code: 'lockDenied', grants: await lockGrants(session, names) });
  } finally {
    clearTimeout(timer);
  }
}

/** On MariaDB a prepared XA transaction outlives its connection and its metadata locks, and may commit at any time. */
const hasLooseXa = async (session: Session): Promise<boolean> =>
  session.isMariadb && (await session.query('XA RECOVER')).length > 0;

/**
 * Those of the tables to share that a lock on them all keeps still. MariaDB takes no metadata lock for some cascades that
 * another one sets off, such as ON UPDATE CASCADE after ON DELETE SET NULL. So there each chain must be locked at its first link.
 */
async function keptStill(run: Run, session: Session, { candidates, ignoreCase }: Opening): Promise<Table[]> {
  if (!session.isMariadb) return candidates.toShare;
  // A DDL may have added a foreign key since the run began.
  const tables: Table[] = [];
  for (const known of candidates.toShare)
    tables.push(await redescribe(run, session, known.schema, { known, ignoreCase }));
  const graph = new CascadeGraph(await readCascades(session, tables, { ignoreCase }), tables, ignoreCase);
  // An unreadable parent may itself be the end of a chain.
  const loose = graph.edges.filter(({ from, to, isBlind }) => !from && (!to || isBlind));
  const reached = new Set(loose.flatMap((edge) => graph.reach(edge)).map(({ edge }) => edge.to));
  return tables.filter((table) => !reached.has(table));
}

/**
 * Opens the views while nobody can write the tables that they are to share. Tables with no view stay locked, by the
 * connection that is returned: on MariaDB any other reader would queue behind their waiting writers.
 */
export async function openUnderLock(
  run: Run,
  views: Views,
  opening: Opening,
  hasLog: boolean,
): Promise<Opened & { keeper?: Session }> {
  const { toShare, viewless } = opening.candidates;
  const names = someOf([...toShare, ...viewless].map(({ schema }) => tableLabel(schema)));
  const late = transientError(
    `The read locks on ${names} were not free within ${waitMs / 1000} s. Some statement or open transaction is writing there.`,
  );
  // A transaction that writes both kinds can be caught between the two locks, but not in both orders.
  const groups = [viewless, toShare].filter((group) => group.length > 0);
  const orders = groups.length > 1 ? [groups, groups.toReversed()] : [groups];
  const still = await keptStill(run, views.main, opening);
  let began: number | undefined;
  for (const [nth, order] of orders.entries()) {
    const locks: Lock[] = [];
    for (const group of order) {
      const session = await views.connect();
      // The server's own limits, for a worker that freezes.
      await session.query(`SET lock_wait_timeout = 2${group === toShare ? ', wait_timeout = 3' : ''}`);
      locks.push({ tables: group, session });
    }
    began ??= performance.now();
    let hasAll = true;
    for (const lock of locks) hasAll &&= await take(lock, began + (waitMs * (nth + 1)) / orders.length, late);
    if (!hasAll) {
      await Promise.all(locks.map(({ session }) => session.close()));
      continue;
    }

    const [brief, keeper] = [toShare, viewless].map((group) => locks.find((lock) => lock.tables === group)?.session);
    const slow = transientError(`The seal's views did not open in time, so it gave up its read locks on ${names}.`);
    const timer = setTimeout(() => brief?.abort(slow), began + holdMs - performance.now());
    try {
      const agreed = brief && !(await hasLooseXa(views.main)) ? still : [];
      const moment = await views.open(opening, hasLog);
      // That it answers shows that it held its locks throughout.
      await brief?.query('UNLOCK TABLES');
      return { ...moment, agreed, keeper };
    } finally {
      clearTimeout(timer);
      await brief?.close();
    }
  }
  throw late;
}

import { setTimeout as sleep } from 'node:timers/promises';
import type { Floor, LogPosition } from '../../contract/manifest.ts';
import type { Reason } from '../../contract/reasons.ts';
import type { Session } from '../mysql/session.ts';
import { quoteText } from '../mysql/sql.ts';
import { fileCreated, LogLost, type Bookmark } from './log-reader.ts';
import { firstOffset, newest } from './position.ts';
import { logEnd } from './status.ts';

const patienceMs = 5000;

async function snapshotPosition(session: Session): Promise<LogPosition> {
  await session.query('START TRANSACTION WITH CONSISTENT SNAPSHOT');
  const [, file] = await session.row<[string, string]>("SHOW STATUS LIKE 'binlog_snapshot_file'");
  const [, offset] = await session.row<[string, string]>("SHOW STATUS LIKE 'binlog_snapshot_position'");
  await session.query('COMMIT');
  return { file, offset: Number(offset) };
}

/**
 * MySQL logs a commit before it becomes visible. From before it is logged until it is visible, a transaction owns its
 * GTID, or else counts as an ongoing anonymous one. So this waits for the GTIDs that are owned now to be executed, and
 * for that count to be zero once.
 */
async function awaitCommits(session: Session, waitMs = patienceMs): Promise<boolean> {
  // Each is followed by # and its owner's thread.
  const owned = (await session.row<[string]>('SELECT @@global.gtid_owned'))[0].replace(/#\d+/g, '');
  const conditions = [
    async () => (await session.status('Ongoing_anonymous_transaction_count')) === '0',
    async () => (await session.value(`SELECT GTID_SUBSET(${quoteText(owned)}, @@global.gtid_executed)`)) === '1',
  ];
  const deadline = performance.now() + waitMs;
  for (const holds of conditions) {
    while (!(await holds())) {
      if (performance.now() > deadline) return false;
      await sleep(1);
    }
  }
  return true;
}

/** The end of the log, once all before it is visible. Undefined if that takes too long. Not for inside a transaction. */
export async function visibleEnd(session: Session, waitMs: number): Promise<LogPosition | undefined> {
  if (session.isMariadb) return snapshotPosition(session);
  const end = await logEnd(session);
  return (await awaitCommits(session, waitMs)) ? end : undefined;
}

/** A position with all before it visible. `earlier` are floors of this log that are known already. */
export async function takeFloor(session: Session, earlier: Floor[] = []): Promise<Floor> {
  const end = await (session.isMariadb ? snapshotPosition : logEnd)(session);
  const created = await fileCreated(session, end);
  if (session.isMariadb || (await awaitCommits(session))) return { ...end, created };
  // The server begins a file only when the commits of the last one are visible.
  return newest([{ file: end.file, offset: firstOffset, created }, ...earlier]);
}

/** Why the log can no longer be read from this position, if it cannot. */
export async function whyLost(session: Session, floor: Bookmark): Promise<Reason | undefined> {
  try {
    await fileCreated(session, floor);
    return undefined;
  } catch (error) {
    if (error instanceof LogLost) return error.reason;
    throw error;
  }
}

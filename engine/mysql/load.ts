import { usageError } from '../../contract/errors.ts';
import type { Pace } from '../../contract/settings.ts';
import { formatAge } from '../../contract/units.ts';
import { grantStatement } from './catalog.ts';
import { errnos, hasErrno, isDenied } from './errors.ts';
import type { Session } from './session.ts';

/** One row for each replication channel; none if the server is no replica. */
export async function replicaStatus(session: Session): Promise<Record<string, string | undefined>[]> {
  return session.queryNamed('SHOW REPLICA STATUS').catch((error: unknown) => {
    // Before 8.0.22.
    if (hasErrno(error, errnos.syntax)) return session.queryNamed('SHOW SLAVE STATUS');
    throw error;
  });
}

async function refuseLagLimit(session: Session, error: unknown): Promise<never> {
  if (!isDenied(error)) throw error;
  const grant = await grantStatement(session, session.isMariadb ? 'SLAVE MONITOR' : 'REPLICATION CLIENT', '*.*');
  throw usageError({ code: 'lagDenied', grant });
}

/** Why the server should be left alone for now, if it should. */
export async function overload(session: Session, pace: Pace): Promise<string | undefined> {
  if (pace.maxThreadsRunning !== undefined) {
    // Less the thread that is asking.
    const running = Number(await session.status('Threads_running')) - 1;
    if (running > pace.maxThreadsRunning) return `Threads_running is over ${pace.maxThreadsRunning}`;
  }
  if (pace.maxReplicaLagMs === undefined) return undefined;
  for (const channel of await replicaStatus(session).catch((error: unknown) => refuseLagLimit(session, error))) {
    const seconds = channel.Seconds_Behind_Source ?? channel.Seconds_Behind_Master;
    if (seconds === undefined) return 'replication is stopped, so its lag is unknown';
    if (Number(seconds) * 1000 > pace.maxReplicaLagMs)
      return `the replica's lag is over ${formatAge(pace.maxReplicaLagMs)}`;
  }
  return undefined;
}

/** How many connections this user has, across all workers. Every user may see its own. */
export async function ownConnections(session: Session): Promise<number> {
  const [account] = await session.row<[string]>('SELECT USER()');
  const user = account.replace(/@[^@]*$/, '');
  return (await session.queryNamed('SHOW PROCESSLIST')).filter((thread) => thread.User === user).length;
}

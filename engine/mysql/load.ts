import type { Pace } from '../../contract/settings.ts';
import { formatAge } from '../../contract/units.ts';
import { hasErrno } from './errors.ts';
import type { Session } from './session.ts';

const syntaxError = 1064;

/** One row for each replication channel; none if the server is no replica. */
export async function replicaStatus(session: Session): Promise<Record<string, string | undefined>[]> {
  return session.queryNamed('SHOW REPLICA STATUS').catch((error: unknown) => {
    // Before 8.0.22.
    if (hasErrno(error, syntaxError)) return session.queryNamed('SHOW SLAVE STATUS');
    throw error;
  });
}

/** Why the server should be left alone for now, if it should. */
export async function overload(session: Session, pace: Pace): Promise<string | undefined> {
  if (pace.maxThreadsRunning !== undefined) {
    // Less the thread that is asking.
    const running = Number((await session.query("SHOW GLOBAL STATUS LIKE 'Threads_running'"))[0]![1]) - 1;
    if (running > pace.maxThreadsRunning) return `Threads_running is over ${pace.maxThreadsRunning}`;
  }
  for (const channel of pace.maxReplicaLagMs === undefined ? [] : await replicaStatus(session)) {
    const seconds = channel.Seconds_Behind_Source ?? channel.Seconds_Behind_Master;
    if (seconds === undefined) return 'replication is stopped, so its lag is unknown';
    if (Number(seconds) * 1000 > pace.maxReplicaLagMs!)
      return `the replica's lag is over ${formatAge(pace.maxReplicaLagMs!)}`;
  }
  return undefined;
}

/** How many connections this user has, across all workers. Every user may see its own. */
export async function ownConnections(session: Session): Promise<number> {
  const user = (await session.value('SELECT USER()'))!.replace(/@[^@]*$/, '');
  return (await session.queryNamed('SHOW PROCESSLIST')).filter((thread) => thread.User === user).length;
}

import type { LogPosition } from '../../contract/manifest.ts';
import { grantStatement } from '../mysql/catalog.ts';
import { errnos, hasErrno, isDenied } from '../mysql/errors.ts';
import { replicaStatus } from '../mysql/load.ts';
import type { Session } from '../mysql/session.ts';
import { fileCreated } from './log-reader.ts';

export interface LogSettings {
  /** Why the log cannot show every change, and the cure. Unset if it can. */
  obstacle?: string;
  format: string;
  /** 0 if the server never expires it by age. */
  retentionSeconds: number;
}

async function logStatus(session: Session): Promise<Record<string, string | undefined>> {
  const [status] = await session.queryNamed('SHOW BINARY LOG STATUS').catch((error: unknown) => {
    // MariaDB, and MySQL before 8.2.
    if (hasErrno(error, errnos.syntax)) return session.queryNamed('SHOW MASTER STATUS');
    throw error;
  });
  return status ?? {};
}

/** The end of the log. All that is visible lies before it, but not all that lies before it is visible yet. */
export async function logEnd(session: Session): Promise<LogPosition> {
  const { File: file, Position: offset } = await logStatus(session);
  return { file: file!, offset: Number(offset) };
}

async function isReplica(session: Session): Promise<boolean> {
  if (!session.isMariadb) return (await replicaStatus(session)).length > 0;
  try {
    return (await session.query('SHOW ALL SLAVES STATUS')).length > 0;
  } catch (error) {
    // That takes a privilege of its own on MariaDB. Without it, a server that has ever replicated counts.
    if (!isDenied(error)) throw error;
    const [, running] = (await session.query("SHOW GLOBAL STATUS LIKE 'Slaves_running'"))[0]!;
    return running !== '0' || (await session.value('SELECT @@gtid_slave_pos')) !== '';
  }
}

async function findObstacle(session: Session, variables: Record<string, string>): Promise<string | undefined> {
  if (variables.log_bin !== 'ON') return 'the binary log is off. Start the server with log_bin';
  try {
    const status = await logStatus(session);
    if (status.Binlog_Do_DB || status.Binlog_Ignore_DB) {
      return 'binlog-do-db or binlog-ignore-db hides writes from the binary log. Start the server without them';
    }
    if (variables.log_slave_updates === 'OFF' && (variables.wsrep_on === 'ON' || (await isReplica(session)))) {
      const name = session.isMariadb ? 'log_slave_updates' : 'log_replica_updates';
      return `the server is a replica that does not log what it applies. Start it with ${name}`;
    }
    await fileCreated(session, { file: status.File!, offset: Number(status.Position) });
    return undefined;
  } catch (error) {
    if (!isDenied(error)) throw error;
    const grant = await grantStatement(session, 'REPLICATION SLAVE, REPLICATION CLIENT', '*.*');
    return `the user may not read the binary log. Run: ${grant}`;
  }
}

export async function readLogSettings(session: Session): Promise<LogSettings> {
  const rows = await session.query<[string, string]>(`SHOW GLOBAL VARIABLES WHERE Variable_name IN
    ('log_bin', 'log_slave_updates', 'log_replica_updates', 'wsrep_on', 'binlog_format', 'binlog_expire_logs_seconds')`);
  const variables = Object.fromEntries(rows.map(([name, value]) => [name.replace('replica', 'slave'), value]));
  return {
    obstacle: await findObstacle(session, variables),
    format: variables.binlog_format ?? 'ROW',
    retentionSeconds: Number(variables.binlog_expire_logs_seconds),
  };
}

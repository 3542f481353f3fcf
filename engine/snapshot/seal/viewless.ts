import { setTimeout as sleep } from 'node:timers/promises';
import { RangesnapError, transientError } from '../../../contract/errors.ts';
import type { LogPosition } from '../../../contract/manifest.ts';
import type { Reason } from '../../../contract/reasons.ts';
import { logEnd } from '../../binlog/status.ts';
import { isDenied } from '../../mysql/errors.ts';
import type { Table } from '../../mysql/schema.ts';
import { withSession, type Session } from '../../mysql/session.ts';
import { quoteTable } from '../../mysql/sql.ts';
import type { Run } from '../../run/run.ts';
import { withEngines } from '../inspect/serial.ts';
import { findWritten } from './written.ts';

// A table with no view shows every write at once. Unless it is locked, what was read of it is the table at the instant only if
// nothing wrote it from before the views opened until the read ended.

/** The seal may start over a few times. After that it is the user's to cure. */
export class WrittenWhileRead extends RangesnapError {
  constructor(tables: Table[], reason?: Reason) {
    super('usage', { code: 'writtenWhileRead', tables: withEngines(tables), reason });
  }
}

const writersPatienceMs = 30_000;
/** InnoDB renews its list of transactions only when nobody has read it for 100 ms. */
const listAgeMs = 110;

/**
 * Waits for the transactions that are open now and have written, if the user may list them. One in statement format logs its
 * write to a table with no view only when it ends. If the time runs out, it returns their connections' ids.
 */
async function awaitWriters(session: Session): Promise<string[] | undefined> {
  const deadline = performance.now() + writersPatienceMs;
  let open: Set<string> | undefined;
  await session.query('START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY');
  for (let nth = 0; performance.now() < deadline; nth++) {
    // A list is new if it shows this very statement. A transaction's id is no use: it changes with its first write.
    const mark = `rangesnap ${nth} `;
    const rows = await session.query<
      [string, string]
    >(`SELECT /* ${mark}*/ CONCAT(trx_mysql_thread_id, ' ', trx_started),
      trx_mysql_thread_id = CONNECTION_ID() FROM information_schema.INNODB_TRX
      WHERE IF(trx_mysql_thread_id = CONNECTION_ID(), INSTR(trx_query, '${mark}'), trx_lock_structs + trx_rows_modified)`);
    if (rows.some(([, isOwn]) => isOwn === '1')) {
      open = new Set(rows.flatMap(([id, isOwn]) => (isOwn !== '1' && (open?.has(id) ?? true) ? id : [])));
      if (open.size === 0) return undefined;
    }
    await sleep(listAgeMs * (1 + Math.random()));
  }
  return [...(open ?? ['unknown'])].map((id) => id.replace(/ .*/, ''));
}

/** Watches tables with no view, from before the views open. */
export class ViewlessWatch {
  private constructor(
    private readonly run: Run,
    private readonly session: Session,
    private readonly checksums: Map<Table, string | null>,
  ) {}

  /** Checksums show what the log has under another name, as with a MERGE table, or does not have yet. */
  static async begin(run: Run, session: Session, tables: Table[]): Promise<ViewlessWatch> {
    const checksums = new Map<Table, string | null>();
    for (const table of tables) checksums.set(table, await checksumOf(session, table));
    return new ViewlessWatch(run, session, checksums);
  }

  /** For when they have been read. `floor` is from before the views opened. */
  async confirm(floor: LogPosition, ignoreCase: boolean): Promise<void> {
    const { run, session, checksums } = this;
    const tables = [...checksums.keys()];
    const changed: Table[] = [];
    for (const [table, before] of checksums) {
      if (before === null || before !== (await checksumOf(session, table))) changed.push(table);
    }
    if (changed.length > 0) throw new WrittenWhileRead(changed);

    const threads = await withSession(run.server, run.signal, awaitWriters).catch((error: unknown) => {
      if (isDenied(error)) return undefined;
      throw error;
    });
    const seconds = writersPatienceMs / 1000;
    if (threads) throw transientError({ code: 'writersStayedOpen', tables: withEngines(tables), threads, seconds });
    const ceiling = await logEnd(session);
    const written = await findWritten(run, { tables, cascades: [], ignoreCase, defined: floor, floor, ceiling });
    if (written.size > 0) throw new WrittenWhileRead([...written.keys()], [...written.values()].find(Boolean));
  }
}

async function checksumOf(session: Session, { schema }: Table): Promise<string | null> {
  return (await session.row<[string, string | null]>(`CHECKSUM TABLE ${quoteTable(schema)}`))[1];
}

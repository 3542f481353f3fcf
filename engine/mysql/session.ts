import { Readable } from 'node:stream';
import type { Connection, FieldPacket, PrepareStatementInfo, ResultSetHeader } from 'mysql2';
import { permanentError, transientError, usageError } from '../../contract/errors.ts';
import { printable } from '../../contract/names.ts';
import { waitingFor, type Wait } from '../../contract/waits.ts';
import { connect } from './connect.ts';
import { addressOf, type Endpoint } from './endpoint.ts';
import { describeError, hasErrno, ServerDown, type RawError } from './errors.ts';
import { RawReply } from './raw-reply.ts';
import { ResultParser, type ResultSink } from './result-parser.ts';
import { selectServerId, setSessionVariables } from './session-setup.ts';
import { closeStatement, executeCommand, queryCommand, socketOf } from './wire.ts';

/** A server to connect to. Once a run has recorded the server's `id`, every new connection checks that id. */
export interface Server {
  endpoint: Endpoint;
  id?: string;
}

export type Row = (string | null)[];
export type NamedRow<Always extends string = never> = Record<Always, string> & Record<string, string | undefined>;

export const isMariadbVersion = (version: string): boolean => version.includes('MariaDB');

const usualPatienceMs = 60_000;
const wideReplyBytes = 2 ** 17;

/** One MySQL connection. No call waits for ever: each ends with an answer, an error, the abort signal or a timeout. */
export class Session {
  version = '';
  serverId = '';
  connectionId = '';
  /**
   * How long the server may stay silent during a statement. 0 means no limit, as while `givingWay` watches the
   * statement.
   */
  patienceMs = usualPatienceMs;

  private hasWideReplies = false;
  private selectLimitMs = 0;
  private failure?: Error;
  /** Rejects the promise of the running statement. Set only while a statement runs. */
  private rejectStatement?: (error: Error) => void;
  private killed?: Promise<void>;
  private pinging?: Promise<void>;
  /** How long a statement may go on after the abort signal. Positive only inside `withGrace`. */
  private graceMs = 0;
  private graceTimer?: NodeJS.Timeout;
  private readonly onAbort = (): void => {
    const abort = (): void => this.abort(this.signal?.reason as Error);
    if (this.graceMs > 0) this.graceTimer = setTimeout(abort, this.graceMs);
    else abort();
  };

  private constructor(
    readonly server: Server,
    private readonly connection: Connection,
    readonly signal?: AbortSignal,
  ) {
    const socket = socketOf(connection);
    connection.on('error', (error: RawError) => this.fail(describeError(error, server.endpoint)));
    socket.on('close', () => this.fail(describeError({}, server.endpoint)));
    socket.on('timeout', () => {
      if (this.rejectStatement) this.fail(transientError(`MySQL at ${addressOf(server.endpoint)} stopped answering.`));
    });
    signal?.addEventListener('abort', this.onAbort);
  }

  static async open({ endpoint, id }: Server, signal?: AbortSignal): Promise<Session> {
    const server = { endpoint: endpoint.readAgain?.() ?? endpoint, id };
    const what = `a connection to MySQL at ${addressOf(server.endpoint)}`;
    const session = new Session(server, await waitingFor(signal, { what }, connect(server.endpoint, signal)), signal);
    try {
      await session.begin();
      return session;
    } catch (error) {
      await session.close();
      throw error;
    }
  }

  private async begin(): Promise<void> {
    const { endpoint, id } = this.server;
    [this.version, this.connectionId] = await this.row<[string, string]>('SELECT VERSION(), CONNECTION_ID()');
    if (parseInt(this.version) < 8) {
      throw usageError(`${endpoint.variable} is version ${this.version}. rangesnap needs MySQL 8.0 or MariaDB 10.6.`);
    }
    await this.query(setSessionVariables);
    [this.serverId] = await this.row<[string]>(selectServerId);
    if (id !== undefined && id !== this.serverId) {
      throw permanentError({ code: 'serverChanged', variable: endpoint.variable, found: this.serverId, expected: id });
    }
  }

  get isOpen(): boolean {
    return !this.failure;
  }

  get isMariadb(): boolean {
    return isMariadbVersion(this.version);
  }

  /** Runs a statement, and returns each value as the raw bytes that the server sent. */
  queryBytes(sql: string): Promise<{ names: string[]; rows: (Buffer | null)[][] }> {
    return this.statement((resolve, reject) => {
      this.connection.query(sql, (error, rows: unknown, fields?: FieldPacket[]) => {
        if (error) reject(error);
        else resolve({ names: fields?.map(({ name }) => name) ?? [], rows: fields ? (rows as Buffer[][]) : [] });
      });
    });
  }

  async query<Result extends Row = Row>(sql: string): Promise<Result[]> {
    const { rows } = await this.queryBytes(sql);
    return rows.map((row) => row.map((value) => value?.toString() ?? null) as Result);
  }

  /**
   * Returns rows keyed by column name, for SHOW and EXPLAIN, whose columns differ between servers. `Always` names the
   * columns that every server fills.
   */
  async queryNamed<Always extends string = never>(sql: string): Promise<NamedRow<Always>[]> {
    const { names, rows } = await this.queryBytes(sql);
    return rows.map(
      (row) => Object.fromEntries(names.map((name, index) => [name, row[index]?.toString()])) as NamedRow<Always>,
    );
  }

  /** Returns the first row of a statement that always returns a row. */
  async row<Result extends Row = Row>(sql: string): Promise<Result> {
    const [row] = await this.query<Result>(sql);
    if (row) return row;
    throw transientError(
      `MySQL at ${addressOf(this.server.endpoint)} returned no row for a query that always has one. Try again.`,
    );
  }

  /** Reads one variable of SHOW GLOBAL STATUS. */
  async status(name: string): Promise<string> {
    return (await this.row<[string, string]>(`SHOW GLOBAL STATUS LIKE '${name}'`))[1];
  }

  async value(sql: string): Promise<string | undefined> {
    return (await this.query(sql))[0]?.[0] ?? undefined;
  }

  /** Runs a statement that changes rows. For LOAD DATA LOCAL the server receives `file`, whichever path it asks for. */
  write(sql: string, file?: Buffer): Promise<{ rows: number; hasWarnings: boolean }> {
    // mysql2 sends each chunk as one packet, so the file is cut into chunks of 256 KiB.
    const chunks = (bytes: Buffer): Buffer[] =>
      Array.from({ length: Math.ceil(bytes.length / 2 ** 18) }, (_, nth) =>
        bytes.subarray(nth * 2 ** 18, (nth + 1) * 2 ** 18),
      );
    const infileStreamFactory = file && ((): Readable => Readable.from(chunks(file)));
    return this.statement((resolve, reject) => {
      this.connection.query<ResultSetHeader>({ sql, infileStreamFactory }, (error, result) => {
        if (error) reject(error);
        else resolve({ rows: result.affectedRows, hasWarnings: result.warningStatus > 0 });
      });
    });
  }

  /**
   * Runs a statement that has no result. The bytes are sent unchanged, bypassing mysql2, which would re-encode them.
   */
  execute(statement: Buffer): Promise<void> {
    return this.stream(queryCommand(statement), new ResultParser({ fields: ignore, rows: () => undefined }));
  }

  /** Makes the server abort any SELECT on this session that runs longer than `ms`. 0 removes the limit. */
  async limitSelects(ms: number): Promise<void> {
    if (ms === this.selectLimitMs) return;
    await this.query(this.isMariadb ? `SET max_statement_time = ${ms / 1000}` : `SET max_execution_time = ${ms}`);
    this.selectLimitMs = ms;
  }

  /**
   * Makes the server send results in larger pieces, which saves most system calls on both sides. The pieces are the
   * size of the connection's network buffer. A session cannot set that size, but one long statement enlarges the buffer
   * for good.
   */
  async widenReplies(): Promise<void> {
    if (this.hasWideReplies) return;
    this.hasWideReplies = true;
    const fits = Number(await this.value('SELECT @@max_allowed_packet')) > 2 * wideReplyBytes;
    if (fits) await this.query(`DO 0 /* ${' '.repeat(wideReplyBytes)} */`);
  }

  /** Streams a SELECT's row packets, in the binary protocol, to the sink. */
  async readRows(sql: string, sink: ResultSink): Promise<void> {
    const prepared = await this.statement<PrepareStatementInfo>((resolve, reject) => {
      this.connection.prepare(sql, (error, statement) => (error ? reject(error) : resolve(statement)));
    });
    try {
      await this.stream(executeCommand(prepared), new ResultParser(sink));
    } finally {
      if (this.isOpen) closeStatement(this.connection, prepared);
    }
  }

  /** Streams binary log events, each prefixed by a zero byte. The server closes the connection after the last event. */
  readLog(command: Buffer, rows: ResultSink['rows']): Promise<void> {
    return this.stream(command, new ResultParser({ fields: ignore, rows }, 'rows'));
  }

  /**
   * Runs statements that should finish rather than be cut short. After the abort signal they get `graceMs` more to end.
   */
  async withGrace<Result>(graceMs: number, work: () => Promise<Result>): Promise<Result> {
    this.signal?.throwIfAborted();
    this.graceMs = graceMs;
    try {
      return await work();
    } finally {
      this.graceMs = 0;
      clearTimeout(this.graceTimer);
    }
  }

  /**
   * Sends a trivial statement so that the server does not drop an idle connection. Does nothing while a statement runs.
   */
  ping(): void {
    if (this.rejectStatement || this.pinging) return;
    this.pinging = this.query('DO 0')
      .then(ignore, ignore)
      .finally(() => (this.pinging = undefined));
  }

  private async stream(command: Buffer, parser: ResultParser): Promise<void> {
    const reply = new RawReply(this.connection, parser, {
      isOpen: () => this.isOpen,
      socketTimeoutMs: () => this.patienceMs,
      fail: (error) => this.fail(error),
    });
    try {
      await this.statement<void>((resolve, reject) => reply.request(command, resolve, reject));
    } finally {
      await reply.finish();
    }
  }

  private async statement<Result>(
    send: (resolve: (result: Result) => void, reject: (error: RawError) => void) => void,
  ): Promise<Result> {
    if (this.pinging) await this.pinging;
    if (this.graceMs === 0) this.signal?.throwIfAborted();
    if (this.failure) throw this.failure;
    socketOf(this.connection).setTimeout(this.patienceMs);
    try {
      const answer = new Promise<Result>((resolve, reject) => {
        this.rejectStatement = reject;
        send(resolve, (error) => reject(describeError(error, this.server.endpoint)));
      });
      return await waitingFor(this.signal, this.describeWait(), answer);
    } finally {
      this.rejectStatement = undefined;
    }
  }

  /** Describes the wait for the running statement, so that a stalled run can report what it is waiting for. */
  private describeWait(): Wait {
    const socket = socketOf(this.connection);
    const name = `MySQL at ${addressOf(this.server.endpoint)}`;
    const explain = async (other: Session): Promise<string | undefined> => {
      const state = await other.value(
        `SELECT STATE FROM information_schema.PROCESSLIST WHERE ID = ${this.connectionId}`,
      );
      return state?.includes('lock')
        ? `a lock on ${name}, as behind a DDL or LOCK TABLES (${printable(state)})`
        : undefined;
    };
    // `givingWay` kills a watched statement when a lock is in the way, so there is no lock wait to explain.
    const isWatched = this.patienceMs === 0;
    return {
      what: `an answer from ${name}`,
      // While the socket is paused, the delay comes from the sink and not from the server.
      isSuspended: () => socket.isPaused(),
      moved: () => socket.bytesRead,
      explain: isWatched
        ? undefined
        : () => withSession(this.server, AbortSignal.timeout(5000), explain).catch(() => undefined),
      isPatient: this.patienceMs !== usualPatienceMs,
    };
  }

  private fail(error: Error): void {
    this.failure ??= error;
    this.rejectStatement?.(this.failure);
    socketOf(this.connection).destroy();
  }

  /**
   * Ends the connection. A running statement is also stopped with KILL, sent on `via` or on a new connection, because
   * the server notices a closed socket only when it next writes.
   */
  abort(reason: Error, via?: Session): void {
    if (this.rejectStatement && this.isOpen && this.connectionId) {
      const kill = (other: Session): Promise<unknown> => other.query(`KILL ${this.connectionId}`);
      const server = { ...this.server, id: this.serverId };
      // A failed KILL is ignored: the server may be down, and then the statement has ended too.
      this.killed = (via ? kill(via) : withSession(server, AbortSignal.timeout(5000), kill)).then(ignore, ignore);
    }
    this.fail(reason);
  }

  async close(): Promise<void> {
    this.signal?.removeEventListener('abort', this.onAbort);
    const closed = transientError('The connection is closed.');
    if (this.isOpen && !this.rejectStatement) {
      // Waiting for the server to hang up keeps the next connection from overlapping this one.
      this.patienceMs = 1000;
      await this.statement(() => this.connection.end()).catch(ignore);
    }
    this.abort(closed);
    await this.killed;
  }
}

const ignore = (): void => {};

type Use<Result> = (session: Session) => Promise<Result>;

const using = <Result>(session: Session, use: Use<Result>): Promise<Result> =>
  use(session).finally(() => session.close());

export async function withSession<Result>(
  server: Server,
  signal: AbortSignal | undefined,
  use: Use<Result>,
): Promise<Result> {
  return using(await Session.open(server, signal), use);
}

/**
 * Like `withSession`, for a run's first connection, whose failure is not retried: the user should hear at once that the
 * server is down or its address is wrong. Later connections are retried, so that a run survives a server's restart.
 */
export async function withFirstSession<Result>(server: Server, signal: AbortSignal, use: Use<Result>): Promise<Result> {
  const session = await Session.open(server, signal).catch((error: unknown) => {
    if (error instanceof ServerDown) throw permanentError(error.message);
    // Any other failure on the client's side, such as missing AWS credentials, is a wrong setting.
    throw hasErrno(error, 0) ? usageError((error as Error).message) : error;
  });
  return using(session, use);
}

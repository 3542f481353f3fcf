import type { Key } from '../../contract/manifest.ts';
import { errnos, hasErrno, isConnectionLoss, isStatementTimeout } from '../mysql/errors.ts';
import { givingWay } from '../mysql/give-way.ts';
import { Session, type Server } from '../mysql/session.ts';
import { allOf, type Bounds, type TableKey } from '../mysql/table-key.ts';
import { Batcher, type BatchSink } from './batcher.ts';
import { RowDecoder } from './row-decoder.ts';
import type { Throttle } from './throttle.ts';

// A statement holds the table's metadata lock, and a DDL and everything behind that wait for it. So a range in key order
// is read in short statements, and the server itself ends one that runs long, even if this process is frozen: within
// 1.5 s, or 1 s later if it is stuck in a write.
const aimMs = 500;
const limitMs = 1500;
const firstStatementBytes = 256 * 1024;

/** Reads ranges, one after another, on one connection. */
export class RangeReader {
  private readonly batcher: Batcher;
  private session?: Session;
  private isShort = false;

  constructor(
    private readonly server: Server,
    private readonly throttle: Throttle,
    /** The most that one statement should fetch. */
    private readonly statementBytes: number,
    private readonly signal: AbortSignal,
  ) {
    this.batcher = new Batcher(throttle, statementBytes);
  }

  get rowsRead(): number {
    return this.batcher.rowsRead;
  }

  get bytesRead(): number {
    return this.batcher.bytesRead;
  }

  /** Its connection, for use between two reads. */
  get idle(): Session | undefined {
    return this.session?.isOpen ? this.session : undefined;
  }

  /** Reads the rows of a range, or those of them after a key. `rowBytes` is a guess at their size. */
  async read(key: TableKey, bounds: Bounds, after: Key | undefined, rowBytes: number, sink: BatchSink): Promise<void> {
    const decoder = new RowDecoder(key);
    decoder.lastKey = after;
    if (key.ordered) await this.readInOrder(key, bounds, rowBytes, decoder, sink);
    else await this.readAtOnce(key, bounds, decoder, sink);
    await sink.add(decoder.batch, decoder.lastKey);
    await this.throttle.settle();
  }

  async close(): Promise<void> {
    await this.session?.close();
  }

  private async readAtOnce(key: TableKey, bounds: Bounds, decoder: RowDecoder, sink: BatchSink): Promise<void> {
    const session = await this.ready(false);
    this.throttle.assumeAllReading();
    const sql = `SELECT ${decoder.selectList} FROM ${key.wherever(key.within(bounds))}`;
    await givingWay(session, [key.table], () => session.readRows(sql, this.batcher.paced(decoder, sink)));
  }

  private async readInOrder(
    key: TableKey,
    bounds: Bounds,
    rowBytes: number,
    decoder: RowDecoder,
    sink: BatchSink,
  ): Promise<void> {
    let wanted = firstStatementBytes / rowBytes;
    let isStuck = false;
    let tripwire = bounds.to && key.tripwire(bounds.to);
    let rowsAtLoss = this.rowsRead;
    for (;;) {
      const session = await this.ready(!isStuck);
      const limit = Math.ceil(Math.min(wanted, ((this.throttle.bytesPerSecond / rowBytes) * aimMs) / 1000));
      const isLarge = limit * rowBytes > 8 * firstStatementBytes;
      if (isLarge) await session.widenReplies();
      const { lastKey } = decoder;
      const upper = isLarge && tripwire ? tripwire : key.within({ to: bounds.to });
      const where = lastKey ? allOf(key.compare('>', lastKey), upper) : key.within(bounds);
      const sql = `SELECT ${decoder.selectList} FROM ${key.wherever(where)} ${key.orderBy()} LIMIT ${limit}`;
      const got = { rows: 0, bytes: 0 };
      const read = (): Promise<void> => session.readRows(sql, this.batcher.decoding(decoder, sink, got));
      const started = performance.now();
      try {
        await (isStuck ? givingWay(session, [key.table], read) : read());
        if (got.rows < limit) return;
        isStuck = false;
      } catch (error) {
        // The rows that arrived are whole, so the read goes on after them.
        if (isStatementTimeout(error) && !isStuck) isStuck = got.rows === 0;
        else if (tripwire && hasErrno(error, errnos.outOfRange)) tripwire = undefined;
        else if (isConnectionLoss(error) && this.rowsRead > rowsAtLoss) rowsAtLoss = this.rowsRead;
        else throw error;
      }
      if (got.rows > 0) rowBytes = got.bytes / got.rows;
      const inTime = (got.rows * aimMs) / (performance.now() - started);
      wanted = Math.max(1, Math.min(inTime, this.statementBytes / rowBytes, 16 * limit));
      await sink.rest();
    }
  }

  /** A session that the server will cut short, or one that may take its time because a second one watches for DDL. */
  private async ready(isShort: boolean): Promise<Session> {
    if (!this.session?.isOpen) {
      await this.close();
      this.session = await Session.open(this.server, this.signal);
      this.isShort = false;
    }
    if (isShort !== this.isShort) {
      await this.session.limitSelects(isShort ? limitMs : 0);
      await this.session.query(`SET net_write_timeout = ${isShort ? 1 : 120}`);
      this.isShort = isShort;
    }
    await this.throttle.beforeRead(this.session);
    return this.session;
  }
}

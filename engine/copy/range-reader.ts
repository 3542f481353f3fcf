import type { Key } from '../../contract/manifest.ts';
import { batchBytes, type ColumnBatch } from '../columns/batch.ts';
import { RowDecoder } from '../columns/row-decoder.ts';
import { isConnectionLoss, isStatementTimeout } from '../mysql/errors.ts';
import { givingWay } from '../mysql/give-way.ts';
import type { ResultSink } from '../mysql/result-parser.ts';
import { Session, type Server } from '../mysql/session.ts';
import { allOf, type Bounds, type TableKey } from '../mysql/table-key.ts';
import type { Throttle } from './throttle.ts';

export interface BatchSink {
  /** Takes a batch, which is reused after the call. A promise stops the socket until it settles. */
  add(batch: ColumnBatch, lastKey: Key | undefined): Promise<void> | undefined;
  /** Called between two statements, when waiting holds no lock on the server. */
  rest(): Promise<void>;
}

// A statement holds the table's metadata lock, and a DDL and everything behind that wait for it. So a range in key order
// is read in short statements, and the server itself ends one that runs long, even if this process is frozen: within
// 1.5 s, or 1 s later if it is stuck in a write.
const aimMs = 500;
const limitMs = 1500;
const firstStatementBytes = 256 * 1024;
/** Rows count as progress once their batch is handed on, so a slow read does not wait to fill one. */
const batchMs = 1000;

/** Reads ranges, one after another, on one connection. */
export class RangeReader {
  rowsRead = 0;
  private session?: Session;
  private isShort = false;
  private batchBegan = 0;

  constructor(
    private readonly server: Server,
    private readonly throttle: Throttle,
    /** The most that one statement should fetch. */
    private readonly statementBytes: number,
    private readonly signal: AbortSignal,
  ) {}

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
    const decoding = this.decoding(decoder, sink, { rows: 0, bytes: 0 });
    const paced: ResultSink = { ...decoding, rows: (rows) => decoding.rows(rows) ?? this.throttle.settle(50) };
    const sql = `SELECT ${decoder.selectList} FROM ${key.from} WHERE ${key.within(bounds)}`;
    await givingWay(session, key.table, () => session.readRows(sql, paced));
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
    let rowsAtLoss = this.rowsRead;
    for (;;) {
      const session = await this.ready(!isStuck);
      const limit = Math.ceil(Math.min(wanted, ((this.throttle.bytesPerSecond / rowBytes) * aimMs) / 1000));
      const { lastKey } = decoder;
      const where = lastKey ? allOf(key.compare('>', lastKey), key.within({ to: bounds.to })) : key.within(bounds);
      const sql = `SELECT ${decoder.selectList} FROM ${key.from} WHERE ${where} ${key.orderBy()} LIMIT ${limit}`;
      const got = { rows: 0, bytes: 0 };
      const read = (): Promise<void> => session.readRows(sql, this.decoding(decoder, sink, got));
      const started = performance.now();
      try {
        await (isStuck ? givingWay(session, key.table, read) : read());
        if (got.rows < limit) return;
        isStuck = false;
      } catch (error) {
        // The rows that arrived are whole, so the read goes on after them.
        if (isStatementTimeout(error) && !isStuck) isStuck = got.rows === 0;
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

  private decoding(decoder: RowDecoder, sink: BatchSink, got: { rows: number; bytes: number }): ResultSink {
    const { batch } = decoder;
    return {
      fields: (definitions) => decoder.checkFields(definitions),
      rows: (rows) => {
        const bytes = rows.ends[rows.count - 1]! - rows.starts[0]! + 4;
        if (batch.rows === 0) this.batchBegan = performance.now();
        decoder.decode(rows);
        this.throttle.spend(bytes);
        this.rowsRead += rows.count;
        got.rows += rows.count;
        got.bytes += bytes;
        const isFull = batch.bytes >= Math.min(batchBytes, this.statementBytes);
        if (!isFull && performance.now() < this.batchBegan + batchMs) return undefined;
        const wait = sink.add(batch, decoder.lastKey);
        batch.clear();
        return wait;
      },
    };
  }
}

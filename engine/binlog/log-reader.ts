import { setTimeout as sleep } from 'node:timers/promises';
import { RangesnapError, transientError } from '../../contract/errors.ts';
import type { LogPosition } from '../../contract/manifest.ts';
import { printable } from '../../contract/names.ts';
import { wordReason, type Reason } from '../../contract/reasons.ts';
import type { PacketRows } from '../columns/packet-rows.ts';
import { errnos, hasErrno, type MysqlError } from '../mysql/errors.ts';
import { withSession, type Session } from '../mysql/session.ts';
import { allHaveChecksums, hasChecksum } from './checksum.ts';
import { Cursor, eventTypes, headerLength, typeAt } from './events.ts';
import { firstOffset, isBefore } from './position.ts';

// Written by hand: the libraries that read the log drop or misread some events, and all of them decode every value.

/** The log no longer holds what was asked of it, so no retry helps. */
export class LogLost extends RangesnapError {
  constructor(readonly reason: Reason) {
    super('permanent', `The source cannot be followed: ${wordReason(reason)}.`);
  }
}

/** A position in a file that may be known by its time of creation, since a reset log uses its names again. */
export type Bookmark = LogPosition & { created?: number };

/** Takes one event's body, which is valid until it returns or its promise settles. */
export type OnEvent = (type: number, body: Cursor) => Promise<void> | void;

type Connecting = Pick<Session, 'server' | 'signal'>;

const binlogDump = 0x12;
const stallMs = 60_000;
const reached = transientError('The log was read as far as it was asked for.');

/** Reads the log's events in order, across files, and checks each one's checksum. */
export class LogReader {
  private at: Bookmark;
  private checksumLength = 0;
  private hasFormat = false;

  constructor(
    private readonly via: Connecting,
    from: Bookmark,
  ) {
    this.at = { ...from };
  }

  /** Where the event at hand begins, and otherwise the next one. It moves on, so whoever keeps it takes a copy. */
  get position(): Readonly<Bookmark> {
    return this.at;
  }

  /** Between two reads. */
  skipTo(to: Bookmark): void {
    this.at = { ...to };
  }

  async readTo(until: LogPosition, onEvent: OnEvent): Promise<void> {
    for (let movedAt = performance.now(); ; await sleep(20)) {
      const before = { ...this.position };
      await this.dump(until, onEvent);
      if (!isBefore(this.position, until)) return;
      // The server serves a commit only once it is synced, and counts it in its position before that.
      if (isBefore(before, this.position)) movedAt = performance.now();
      if (performance.now() > movedAt + stallMs) throw transientError('The binary log ends before its own position.');
    }
  }

  private async dump(until: LogPosition, onEvent: OnEvent): Promise<void> {
    const { file, offset } = this.position;
    // A dump that ends at the end of the log. Its server id is 0, the only one that evicts no other reader.
    const command = Buffer.concat([Buffer.from([binlogDump, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0]), Buffer.from(file)]);
    command.writeUInt32LE(offset, 1);
    this.hasFormat = false;
    try {
      await withSession(this.via.server, this.via.signal, async (session) => {
        await session.query(`SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32',
          @mariadb_slave_capability = 4`);
        await session.readLog(command, (packets) => this.take(packets, until, onEvent));
      });
    } catch (error) {
      if (error === reached) return;
      if (!hasErrno(error, errnos.cannotSendLog)) throw error;
      const isPurged = /find first log file|not open log file|purged/i.test((error as MysqlError).serverText ?? '');
      throw new LogLost({ code: isPurged ? 'logPurged' : 'logUnreadable', file: this.at.file });
    }
  }

  private take(packets: PacketRows, until: LogPosition, onEvent: OnEvent): Promise<void> | undefined {
    const { data, starts, ends, count } = packets;
    const areSound = count > 0 && this.checksumLength > 0 && allHaveChecksums(packets);
    for (let index = 0; index < count; index++) {
      const start = starts[index]! + 1;
      const end = ends[index]!;
      const type = typeAt(data, start);
      const next = data.readUInt32LE(start + 13);
      if (type === eventTypes.rotate) this.rotate(data, start, end);
      else {
        if (type === eventTypes.format) this.adoptFormat(data, start, end);
        else if (!areSound && this.checksumLength > 0 && !hasChecksum(data, start, end)) {
          throw transientError(`An event of the binary log ${printable(this.position.file)} fails its checksum.`);
        }
        const wait = onEvent(type, new Cursor(data, start + headerLength, end - this.checksumLength));
        if (wait) return this.takeAfter(wait, next, copyOf(packets, index + 1), until, onEvent);
        this.advance(next, until);
      }
    }
    return undefined;
  }

  private async takeAfter(
    wait: Promise<void>,
    next: number,
    rest: PacketRows,
    until: LogPosition,
    onEvent: OnEvent,
  ): Promise<void> {
    await wait;
    this.advance(next, until);
    await this.take(rest, until, onEvent);
  }

  /** An event that the server made up for this reader has no position. One past 4 GB has only its low bits. */
  private advance(next: number, until: LogPosition): void {
    const step = (next - this.position.offset) >>> 0;
    if (next !== 0 && step < 2 ** 31) this.at.offset += step;
    if (this.hasFormat && !isBefore(this.position, until)) throw reached;
  }

  /** It may come before the event that says whether there are checksums. */
  private rotate(data: Buffer, start: number, end: number): void {
    const file = data.toString('utf8', start + headerLength + 8, hasChecksum(data, start, end) ? end - 4 : end);
    if (!/^[^\p{Cc}\ufffd]+\.\d+$/u.test(file))
      throw transientError('A rotation of the binary log fails its checksum.');
    if (file !== this.position.file) this.at = { file, offset: firstOffset };
  }

  private adoptFormat(data: Buffer, start: number, end: number): void {
    const created = data.readUInt32LE(start);
    if ((this.at.created ??= created) !== created) {
      throw new LogLost({ code: 'logReset', file: this.at.file });
    }
    this.checksumLength = data[end - 5] === 1 ? 4 : 0;
    this.hasFormat = true;
  }
}

/** The packets from one on, out of a buffer that is about to be reused. */
function copyOf({ data, starts, ends, count }: PacketRows, first: number): PacketRows {
  const base = first < count ? starts[first]! : ends[count - 1]!;
  const copy = Buffer.from(data.subarray(base, ends[count - 1]));
  const shift = (offsets: Int32Array): Int32Array => offsets.slice(first, count).map((offset) => offset - base);
  return { data: copy, count: count - first, starts: shift(starts), ends: shift(ends) };
}

/** When the file of this position was begun, in seconds. It fails if the log cannot be read from there. */
export async function fileCreated(via: Connecting, bookmark: Bookmark): Promise<number> {
  const reader = new LogReader(via, bookmark);
  await reader.readTo(bookmark, () => {});
  const { created } = reader.position;
  if (created !== undefined) return created;
  throw transientError(`The server sent no event of its binary log ${printable(bookmark.file)}.`);
}

import type { Connection } from 'mysql2';
import type { RawError } from './errors.ts';
import type { ResultParser } from './result-parser.ts';
import { sendRaw, socketOf } from './wire.ts';

/**
 * TLS delivers 16 KB at a time, and each call of the decoder has a fixed cost. So chunks that arrive together are gathered,
 * up to this many bytes, before they are decoded.
 */
const gatheredBytes = 2 ** 17;

/** The parts of a `Session` that `RawReply` uses while it reads a reply on that session's connection. */
export interface ReplyOwner {
  isOpen(): boolean;
  /** Returns the socket's timeout: how long MySQL may send nothing before the statement fails. 0 means no timeout. */
  socketTimeoutMs(): number;
  /** Ends the connection, and rejects the running statement with this error. */
  fail(error: Error): void;
}

/**
 * Passes the bytes of MySQL's reply to one command straight from the socket to a `ResultParser`, bypassing mysql2. The
 * socket is paused while the parser's `ResultSink`, which receives the rows, cannot take more.
 */
export class RawReply {
  /** Resolves when the socket has been resumed after its latest pause. */
  private resumed?: Promise<void>;

  constructor(
    private readonly connection: Connection,
    private readonly parser: ResultParser,
    private readonly owner: ReplyOwner,
  ) {}

  /** Sends a command to MySQL. Calls `resolve` once the whole reply is parsed, or `reject` if the reply ends in an error. */
  request(command: Buffer, resolve: () => void, reject: (error: RawError) => void): void {
    const { connection, parser, owner } = this;
    const minBytesToParse = 'encrypted' in socketOf(connection) ? gatheredBytes : 0;
    let scheduledParse: NodeJS.Immediate | undefined;
    const release = sendRaw(connection, command, (chunk) => {
      if (parser.append(chunk) >= minBytesToParse) parse();
      else scheduledParse ??= setImmediate(parse);
    });
    const parse = (): void => {
      clearImmediate(scheduledParse);
      scheduledParse = undefined;
      if (!owner.isOpen()) return;
      try {
        const sinkReady = parser.parse();
        if (sinkReady) this.pauseUntil(sinkReady);
      } catch (error) {
        return owner.fail(error as Error);
      }
      if (!parser.end) return;
      release();
      if (parser.end.error) reject(parser.end.error);
      else resolve();
    };
  }

  /** Waits until the `ResultSink` has taken the reply's last rows, and then turns off the socket's timeout. */
  async finish(): Promise<void> {
    await this.resumed;
    socketOf(this.connection).setTimeout(0);
  }

  private pauseUntil(sinkReady: Promise<void>): void {
    const socket = socketOf(this.connection);
    socket.pause().setTimeout(0);
    this.resumed = sinkReady.then(() => void socket.resume().setTimeout(this.owner.socketTimeoutMs()));
    this.resumed.catch((error: Error) => this.owner.fail(error));
  }
}

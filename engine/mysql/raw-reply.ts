import type { Connection } from 'mysql2';
import type { RawError } from './errors.ts';
import type { ResultParser } from './result-parser.ts';
import { sendRaw, socketOf } from './wire.ts';

/**
 * TLS delivers 16 KB at a time, and each call of the decoder has a fixed cost. So chunks that arrive together are gathered,
 * up to this many bytes, before they are decoded.
 */
const gatheredBytes = 2 ** 17;

/** What a reply needs from the session that it arrives on. */
export interface ReplyOwner {
  isOpen(): boolean;
  /** How long the server may stay silent. 0 means no limit. */
  patienceMs(): number;
  /** Ends the connection, and rejects the running statement with this error. */
  fail(error: Error): void;
}

/** Streams the reply to one command into a parser, bypassing mysql2. The socket is not read while the parser's sink is busy. */
export class RawReply {
  private pause?: Promise<void>;

  constructor(
    private readonly connection: Connection,
    private readonly parser: ResultParser,
    private readonly owner: ReplyOwner,
  ) {}

  /** Sends the command. `resolve` or `reject` is called when the server has ended its reply. */
  request(command: Buffer, resolve: () => void, reject: (error: RawError) => void): void {
    const { connection, parser, owner } = this;
    const leastBytes = 'encrypted' in socketOf(connection) ? gatheredBytes : 0;
    let later: NodeJS.Immediate | undefined;
    const release = sendRaw(connection, command, (chunk) => {
      if (parser.append(chunk) >= leastBytes) parse();
      else later ??= setImmediate(parse);
    });
    const parse = (): void => {
      clearImmediate(later);
      later = undefined;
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

  /** Waits until the sink has taken the last rows, and stops the timer that limits the server's silence. */
  async finish(): Promise<void> {
    await this.pause;
    socketOf(this.connection).setTimeout(0);
  }

  private pauseUntil(sinkReady: Promise<void>): void {
    const socket = socketOf(this.connection);
    socket.pause().setTimeout(0);
    this.pause = sinkReady.then(() => void socket.resume().setTimeout(this.owner.patienceMs()));
    this.pause.catch((error: Error) => this.owner.fail(error));
  }
}

import { connect, type Socket } from 'node:net';
import type { Connection, PrepareStatementInfo } from 'mysql2';

// This is the only file that uses mysql2's internals, and the reason why its version is pinned. Rows bypass mysql2
// because it builds a JavaScript value for each field, which costs several times as much as all the rest of a copy.

interface Internals {
  stream: Socket;
  packetParser: { execute(chunk: Buffer): void };
}

/** Client capabilities to turn off. Query attributes would change the layout of the commands that this file builds. */
export const clientFlags = ['-CLIENT_QUERY_ATTRIBUTES', '-IGNORE_SPACE'];

/** All sockets of a thread share this buffer, which is safe because each chunk is consumed before the next read. */
const readBuffer = Buffer.allocUnsafeSlow(2 ** 18);
const inRawUse = new WeakSet<Socket>();

/**
 * Opens a socket that reads into the shared buffer, to save garbage collection. Chunks for mysql2 are copied, because
 * mysql2 keeps them.
 */
export function openSocket(address: { path: string } | { host: string; port: number }): Socket {
  const callback = (length: number): boolean => {
    const chunk = readBuffer.subarray(0, length);
    socket.emit('data', inRawUse.has(socket) ? chunk : Buffer.from(chunk));
    return true;
  };
  const tcp = 'port' in address && { noDelay: true, keepAlive: true, keepAliveInitialDelay: 30_000 };
  const socket = connect({ ...address, ...tcp, onread: { buffer: readBuffer, callback } });
  return socket;
}

export const socketOf = (connection: Connection): Socket => (connection as unknown as Internals).stream;

/**
 * Sends a command past mysql2, and passes the reply's chunks to `receive`. A chunk is valid only during that call.
 * Returns a function that hands the socket back to mysql2.
 */
export function sendRaw(connection: Connection, command: Buffer, receive: (chunk: Buffer) => void): () => void {
  const internals = connection as unknown as Internals;
  const parser = internals.packetParser;
  internals.packetParser = { execute: receive };
  inRawUse.add(internals.stream);
  internals.stream.write(packetOf(command));
  return () => {
    inRawUse.delete(internals.stream);
    internals.packetParser = parser;
  };
}

function packetOf(command: Buffer): Buffer {
  const packet = Buffer.concat([Buffer.alloc(4), command]);
  packet.writeUInt32LE(command.length);
  return packet;
}

function statementCommand(code: number, statement: PrepareStatementInfo, tail: number[]): Buffer {
  const command = Buffer.from([code, 0, 0, 0, 0, ...tail]);
  command.writeUInt32LE((statement as unknown as { id: number }).id, 1);
  return command;
}

/** Builds the COM_QUERY command, which runs a statement given as text. */
export const queryCommand = (statement: Buffer): Buffer => Buffer.concat([Buffer.from([0x03]), statement]);

/** COM_STMT_EXECUTE for a statement without parameters: no cursor, one iteration. */
export const executeCommand = (statement: PrepareStatementInfo): Buffer =>
  statementCommand(0x17, statement, [0, 1, 0, 0, 0]);

/** Sends COM_STMT_CLOSE, which has no reply. If another command follows at once, the two share a system call. */
export function closeStatement(connection: Connection, statement: PrepareStatementInfo): void {
  const socket = socketOf(connection);
  socket.cork();
  socket.write(packetOf(statementCommand(0x19, statement, [])));
  process.nextTick(() => socket.uncork());
}

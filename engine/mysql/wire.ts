import { connect, type Socket } from 'node:net';
import type { Connection, PrepareStatementInfo } from 'mysql2';

// The only file that touches mysql2's internals, which is why its version is pinned. Building a JavaScript value for
// each field, as mysql2 does, costs several times as much as all the rest of a copy.

interface Internals {
  stream: Socket;
  packetParser: { execute(chunk: Buffer): void };
}

/** Query attributes would change the layout of the command below. */
export const clientFlags = ['-CLIENT_QUERY_ATTRIBUTES', '-IGNORE_SPACE'];

/** Every read is dealt with before the next, so a thread's sockets can share it. */
const readBuffer = Buffer.allocUnsafeSlow(2 ** 18);
const inRawUse = new WeakSet<Socket>();

/** A socket that reads into a reused buffer, which spares the collector. Only mysql2 needs chunks that it can keep. */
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

/** Sends a command and hands `receive` the reply's bytes, valid during the call. Returns what gives the socket back. */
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

/** COM_QUERY. */
export const queryCommand = (statement: Buffer): Buffer => Buffer.concat([Buffer.from([0x03]), statement]);

/** COM_STMT_EXECUTE for a statement without parameters: no cursor, one iteration. */
export const executeCommand = (statement: PrepareStatementInfo): Buffer =>
  statementCommand(0x17, statement, [0, 1, 0, 0, 0]);

/** COM_STMT_CLOSE, which has no reply. */
export const closeStatement = (connection: Connection, statement: PrepareStatementInfo): void =>
  void socketOf(connection).write(packetOf(statementCommand(0x19, statement, [])));

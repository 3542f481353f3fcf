import type { Socket } from 'node:net';
import type { Connection, PrepareStatementInfo } from 'mysql2';

// The only file that touches mysql2's internals, which is why its version is pinned. Building a JavaScript value for
// each field, as mysql2 does, costs several times as much as all the rest of a copy.

interface Internals {
  stream: Socket;
  packetParser: { execute(chunk: Buffer): void };
}

/** Query attributes would change the layout of the command below. */
export const clientFlags = ['-CLIENT_QUERY_ATTRIBUTES', '-IGNORE_SPACE'];

export const socketOf = (connection: Connection): Socket => (connection as unknown as Internals).stream;

function statementCommand(command: number, statement: PrepareStatementInfo, tail: number[]): Buffer {
  const packet = Buffer.from([5 + tail.length, 0, 0, 0, command, 0, 0, 0, 0, ...tail]);
  packet.writeUInt32LE((statement as unknown as { id: number }).id, 5);
  return packet;
}

/**
 * Executes a prepared statement without parameters and hands `receive` the reply's bytes, which mysql2 never sees.
 * Returns the function that gives the socket back to mysql2 and closes the statement.
 */
export function executeRaw(
  connection: Connection,
  statement: PrepareStatementInfo,
  receive: (chunk: Buffer) => void,
): () => void {
  const internals = connection as unknown as Internals;
  const parser = internals.packetParser;
  internals.packetParser = { execute: receive };
  // COM_STMT_EXECUTE: no cursor, one iteration.
  internals.stream.write(statementCommand(0x17, statement, [0, 1, 0, 0, 0]));
  return () => {
    internals.packetParser = parser;
    // COM_STMT_CLOSE, which has no reply.
    internals.stream.write(statementCommand(0x19, statement, []));
  };
}

import { usageError } from '../../contract/errors.ts';
import type { ExpectedServer } from '../../contract/starter.ts';
import { addressOf, variableOf } from './endpoint.ts';
import type { Session } from './session.ts';

/** Refuses a worker's source or target of this name if the shell that started the run means another server by it. */
export function assertExpected(session: Session, name: string | undefined, expects: ExpectedServer[] = []): void {
  const { endpoint } = session.server;
  const shell = expects.find(({ variable }) => variable === variableOf(endpoint.role, name));
  const worker = { address: addressOf(endpoint), id: session.serverId };
  // One server can have several addresses, and one address such as localhost several servers.
  if (!shell || (shell.id === undefined ? shell.address === worker.address : shell.id === worker.id)) return;
  throw usageError({ code: 'otherServer', shell, worker });
}

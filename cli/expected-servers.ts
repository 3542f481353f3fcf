import type { ExpectedServer } from '../contract/starter.ts';
import { addressOf, findEndpoint, isDefined, variableOf, type Endpoint } from '../engine/mysql/endpoint.ts';

/** The command is not held up for longer by a server that only its workers can reach. */
const loginMs = 2000;

async function describe(role: Endpoint['role'], name: string | undefined): Promise<ExpectedServer> {
  const endpoint = findEndpoint(role, name);
  const { withSession } = await import('../engine/mysql/session.ts');
  const id = await withSession({ endpoint }, AbortSignal.timeout(loginMs), ({ serverId }) =>
    Promise.resolve(serverId),
  ).catch(() => undefined);
  return { variable: variableOf(role, name), address: addressOf(endpoint), id };
}

/**
 * The servers that this shell defines for a run. Its workers go by their own variables, and refuse the run if those lead
 * elsewhere. A refresh takes its source's name from its base, so any of the shell's sources may be the one.
 */
export function expectedServers(
  type: string,
  input: { resume?: string; source?: string; target?: string },
): Promise<ExpectedServer[]> {
  const role = type === 'restore' ? 'target' : 'source';
  const named = Object.keys(process.env).flatMap(
    (variable) => /^RANGESNAP_SOURCE_(.+)/.exec(variable.replace(/_FILE$/, ''))?.[1] ?? [],
  );
  const names = type === 'refresh' ? [undefined, ...named] : type === 'materialize' ? [] : [input[role]];
  const defined = names.filter((name) => isDefined(role, name));
  // A resume goes to the server that its run began on, and to no other.
  return Promise.all((input.resume ? [] : defined).map((name) => describe(role, name)));
}

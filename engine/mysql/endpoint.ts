import { readFileSync } from 'node:fs';
import { usageError } from '../../contract/errors.ts';
import { printable } from '../../contract/names.ts';

const sslModes = ['DISABLED', 'PREFERRED', 'REQUIRED', 'VERIFY_CA', 'VERIFY_IDENTITY'] as const;
const options = ['ssl-mode', 'ssl-ca', 'ssl-cert', 'ssl-key', 'socket', 'get-server-public-key', 'iam-region'];

/** How to reach a server. It holds the password, so it never leaves the process. */
export interface Endpoint {
  role: 'source' | 'target';
  /** What defines it, for messages: an environment variable, or the file that one names. */
  variable: string;
  host: string;
  port: number;
  socket?: string;
  user: string;
  password: string;
  sslMode: (typeof sslModes)[number];
  ssl: { ca?: string; cert?: string; key?: string };
  getServerPublicKey: boolean;
  /** Set if the password is a token of Amazon RDS, signed for this region. */
  iamRegion?: string;
}

export const addressOf = (endpoint: Endpoint): string => endpoint.socket ?? `${endpoint.host}:${endpoint.port}`;

function readSetting(path: string, what: string): string {
  let text;
  try {
    text = readFileSync(path, 'utf8');
  } catch (error) {
    throw usageError(`${what} names a file that cannot be read (${(error as NodeJS.ErrnoException).code}).`);
  }
  // Node takes an empty CA to mean that every public one is trusted.
  if (text === '') throw usageError(`${what} names an empty file.`);
  return text;
}

export const variableOf = (role: Endpoint['role'], name: string | undefined): string =>
  ['RANGESNAP', role, ...(name ? [name] : [])].join('_').replaceAll('-', '_').toUpperCase();

export const isDefined = (role: Endpoint['role'], name: string | undefined): boolean =>
  ['', '_FILE'].some((suffix) => process.env[variableOf(role, name) + suffix]);

/** A secret, from its variable or from the file that the same name with `_FILE` gives. */
export function readVariable(variable: string, env = process.env): { text: string; origin: string } | undefined {
  const [text, file] = [env[variable], env[`${variable}_FILE`]];
  if (text && file) throw usageError(`Both ${variable} and ${variable}_FILE are set. Unset one.`);
  if (text) return { text, origin: variable };
  return file ? { text: readSetting(file, `${variable}_FILE`), origin: `the file of ${variable}_FILE` } : undefined;
}

/** The source or target of this name, as the environment defines it. */
export function findEndpoint(role: 'source' | 'target', name: string | undefined, env = process.env): Endpoint {
  const variable = variableOf(role, name);
  if (variable.endsWith('_FILE')) throw usageError(`A ${role}'s name cannot end in "file". Choose another.`);
  const url = readVariable(variable, env);
  if (url) return parseEndpoint(role, url.text, url.origin);
  throw usageError({ code: 'undefinedServer', variable });
}

/** Parsed here because mysql2 ignores options that it does not know, `ssl-mode` among them. */
function parseEndpoint(role: Endpoint['role'], text: string, variable: string): Endpoint {
  const subject = variable.replace(/^the/, 'The');
  const refuse = (problem: string): never => {
    throw usageError(`${subject} ${problem}.`);
  };
  const malformed = (): never =>
    refuse('must look like mysql://user:password@host:3306, with any / ? # or % in the password percent-encoded');
  const decode = (encoded: string): string => {
    try {
      return decodeURIComponent(encoded);
    } catch {
      return malformed();
    }
  };

  const url = URL.canParse(text.trim()) ? new URL(text.trim()) : malformed();
  // An @ further on means that the password broke the URL up, and that what looks like a host or an option is secret.
  const isTorn = url.hash !== '' || `${url.pathname}${url.search}`.includes('@');
  if (url.protocol !== 'mysql:' || !url.hostname || !url.username || isTorn) malformed();

  // Ignoring it could replace the tables of another database than the user meant.
  if (role === 'target' && url.pathname.length > 1) throw usageError({ code: 'targetNamesDatabase', subject });

  const given = new Map<string, string>();
  for (const pair of url.search.slice(1).split('&').filter(Boolean)) {
    const [name = '', value = ''] = pair.split(/=(.*)/s).map(decode);
    if (!options.includes(name)) refuse(`has the unknown option "${printable(name)}". Use ${options.join(', ')}`);
    if (given.has(name) || !value) refuse(`must give its option ${name} one value`);
    given.set(name, value);
  }
  const file = (name: string): string | undefined => {
    const path = given.get(name);
    return path && readSetting(path, `The ${name} of ${variable}`);
  };
  const ssl = { ca: file('ssl-ca'), cert: file('ssl-cert'), key: file('ssl-key') };

  const asked = given.get('ssl-mode')?.toUpperCase() ?? (ssl.ca === undefined ? 'PREFERRED' : 'VERIFY_CA');
  const sslMode = sslModes.find((mode) => mode === asked) ?? refuse(`needs an ssl-mode of ${sslModes.join(', ')}`);
  if (ssl.ca !== undefined && !sslMode.startsWith('VERIFY')) {
    refuse(`has an ssl-ca that ssl-mode=${sslMode} would ignore. Use VERIFY_CA or VERIFY_IDENTITY`);
  }
  if (sslMode === 'VERIFY_CA' && !ssl.ca) refuse('needs ssl-ca=FILE for ssl-mode=VERIFY_CA');
  if (!ssl.cert !== !ssl.key) refuse('needs both ssl-cert and ssl-key, or neither');
  if (!['true', 'false', undefined].includes(given.get('get-server-public-key'))) {
    refuse('needs get-server-public-key to be true or false');
  }
  const iamRegion = given.get('iam-region');
  if (iamRegion !== undefined) {
    if (!/^[a-z]+(-[a-z]+)+-\d+$/.test(iamRegion)) refuse('needs an iam-region such as eu-west-1');
    if (url.password || given.has('socket')) refuse('has an iam-region, so it must have no password and no socket');
    // Whoever gets the token can log in with it.
    if (!sslMode.startsWith('VERIFY'))
      refuse("has an iam-region, so it needs ssl-ca=FILE, with Amazon's bundle for RDS");
  }

  return {
    role,
    variable,
    host: url.hostname.replace(/^\[(.*)\]$/, '$1'),
    port: Number(url.port || 3306),
    socket: given.get('socket'),
    user: decode(url.username),
    password: decode(url.password),
    sslMode,
    ssl,
    getServerPublicKey: given.get('get-server-public-key') === 'true',
    iamRegion,
  };
}

import { randomUUID } from 'node:crypto';
import { exitCodes, toSafeError, usageError, verificationError } from '../contract/errors.ts';
import { snapshotInput, type SnapshotInput } from '../contract/input.ts';
import { printable, quoteName } from '../contract/names.ts';
import { isWild, tablePattern } from '../contract/patterns.ts';
import { defaults } from '../contract/settings.ts';
import { countOf, formatSize } from '../contract/units.ts';
import { grantStatement } from '../engine/mysql/catalog.ts';
import { findEndpoint } from '../engine/mysql/endpoint.ts';
import { errnos, hasErrno, isDenied } from '../engine/mysql/errors.ts';
import { withFirstSession, type Session } from '../engine/mysql/session.ts';
import { quoteTable } from '../engine/mysql/sql.ts';
import { readSourceTables } from '../engine/source-tables.ts';
import { normalizeDestination, openStore } from '../engine/store/destination.ts';
import { workKeys } from '../engine/store/layout.ts';
import { assertWritesOnce, fixReceipt } from '../engine/store/receipts.ts';
import { findProgram } from '../workers/server-process.ts';
import { connectClient, hasPollers } from '../workers/temporal-client.ts';
import { temporalConfig } from '../workers/temporal-config.ts';
import { inputFromFlags } from './flags.ts';
import { interruption } from './interrupt.ts';
import { noWorker } from './observe.ts';
import { alignColumns, print, printJson } from './output.ts';

interface Finding {
  status: 'ok' | 'warning' | 'failed';
  message: string;
}

const ok = (message: string): Finding => ({ status: 'ok', message });
const warning = (message: string): Finding => ({ status: 'warning', message });

function checkSource(input: SnapshotInput, signal: AbortSignal): Promise<Finding> {
  return withFirstSession({ endpoint: findEndpoint('source', input.source) }, signal, async (session) => {
    const cipher = (await session.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'"))[0]?.[1];
    return ok(`version ${session.version}, ${cipher ? 'with' : 'without'} TLS`);
  });
}

/** The server lists nothing that the user may not read, but it does deny a name that is asked for. */
async function missingGrants(session: Session, patterns: string[]): Promise<string[]> {
  const grants = new Set<string>();
  for (const { database, table } of patterns.map((text) => tablePattern(text))) {
    if (isWild(database)) continue;
    const name = { database: database[0]!, table: isWild(table) ? 'rangesnap checks its grant' : table[0]! };
    const on = isWild(table) ? `${quoteName(name.database)}.*` : quoteTable(name);
    await session.query(`SELECT * FROM ${quoteTable(name)} LIMIT 0`).catch(async (error: unknown) => {
      if (isDenied(error)) grants.add(await grantStatement(session, 'SELECT', on));
      else if (!hasErrno(error, errnos.noSuchTable, errnos.unknownDatabase)) throw error;
    });
  }
  return [...grants];
}

async function checkGrants(input: SnapshotInput, signal: AbortSignal): Promise<Finding> {
  const endpoint = findEndpoint('source', input.source);
  const { tables } = await readSourceTables(endpoint, input, signal).catch(async (error: unknown) => {
    const grants = await withFirstSession({ endpoint }, signal, (session) => missingGrants(session, input.tables));
    if (grants.length === 0) throw error;
    throw usageError(`The user may not read all of that. If the names are right, run: ${grants.join(' ')}`);
  });
  const bytes = tables.reduce((sum, table) => sum + table.statistics.bytes, 0);
  return ok(`${countOf(tables.length, 'table')} readable, about ${formatSize(bytes)}`);
}

/** Does once each thing that a run does to a destination. */
async function checkDestination(input: SnapshotInput, signal: AbortSignal): Promise<Finding> {
  const store = await openStore(input.to, signal);
  const folder = workKeys.folder(`check-${randomUUID()}`);
  try {
    await assertWritesOnce(store, `${folder}/a`, await fixReceipt(store, `${folder}/a`, 'check'));
    await store.copy(`${folder}/a`, `${folder}/b`);
    if ((await store.list(folder)).length !== 2 || !(await store.get(`${folder}/b`))) {
      throw verificationError(`${store.url} does not show what was just written to it.`);
    }
  } catch (error) {
    // Its failure would hide the first one.
    await store.remove(folder).catch(() => undefined);
    throw error;
  }
  await store.remove(folder);
  return ok(`${store.url} takes writes, conditional writes, copies and deletes`);
}

async function checkTemporal(taskQueue: string): Promise<Finding> {
  if (!process.env.TEMPORAL_ADDRESS) {
    const program = findProgram('temporal');
    const embedded = 'TEMPORAL_ADDRESS is not set, so a run starts a private server';
    return program ? ok(`${embedded} with ${program}`) : warning(`${embedded}, which it must first download`);
  }
  const config = await temporalConfig();
  if (!(await hasPollers(await connectClient(config), taskQueue))) return warning(noWorker(taskQueue));
  return ok(printable(`${config.connection.address}, namespace ${config.namespace}, with a worker on ${taskQueue}`));
}

export async function run(tables: string[], options: { json?: boolean; taskQueue?: string }): Promise<void> {
  const { json, taskQueue = defaults.taskQueue, ...fields } = options;
  const input = inputFromFlags(snapshotInput, { tables, ...fields });
  input.to = normalizeDestination(input.to, process.cwd());
  const signal = interruption();

  const checks: ({ name: string } & Finding)[] = [];
  const check = async (name: string, find: () => Promise<Finding>): Promise<boolean> => {
    try {
      checks.push({ name, ...(await find()) });
      return true;
    } catch (error) {
      signal.throwIfAborted();
      checks.push({ name, status: 'failed', message: toSafeError(error).message });
      return false;
    }
  };
  if (await check('source', () => checkSource(input, signal))) await check('grants', () => checkGrants(input, signal));
  await check('destination', () => checkDestination(input, signal));
  await check('temporal', () => checkTemporal(taskQueue));

  const passed = checks.every(({ status }) => status !== 'failed');
  if (json) printJson({ ok: passed, checks });
  else print(alignColumns(checks.map(({ name, status, message }) => [status, name, message])).join('\n'));
  if (!passed) process.exitCode = exitCodes.usage;
}

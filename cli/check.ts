import { randomUUID } from 'node:crypto';
import { exitCodes, toSafeError, verificationError } from '../contract/errors.ts';
import { snapshotInput, type SnapshotInput } from '../contract/input.ts';
import { printable } from '../contract/names.ts';
import { defaults, isSealed, paceOf } from '../contract/settings.ts';
import { countOf, formatSize } from '../contract/units.ts';
import { findEndpoint } from '../engine/mysql/endpoint.ts';
import { bytesOfTables } from '../engine/mysql/schema.ts';
import { withFirstSession } from '../engine/mysql/session.ts';
import { workKeys } from '../engine/repository/layout.ts';
import { foresee } from '../engine/snapshot/inspect/forecast.ts';
import { findMissingGrants, type MissingGrants } from '../engine/snapshot/inspect/grants.ts';
import { assertSealable } from '../engine/snapshot/inspect/serial.ts';
import { readSourceTables, type SourceTables } from '../engine/snapshot/inspect/source-tables.ts';
import { normalizeDestination, openStore } from '../engine/store/destination.ts';
import { assertWritesOnce, fixBytes } from '../engine/store/receipts.ts';
import { versionsNote } from '../engine/store/store.ts';
import { findProgram } from '../workers/server-process.ts';
import { connectClient, hasPollers } from '../workers/temporal-client.ts';
import { temporalConfig } from '../workers/temporal-config.ts';
import { inputFromFlags } from './flags.ts';
import { interruption } from './interrupt.ts';
import { noWorker } from './observe.ts';
import { layOut } from './check-lines.ts';
import { print, printJson } from './output.ts';
import { wordForecast } from './word-forecast.ts';

interface Finding {
  status: 'ok' | 'warning' | 'failed';
  message: string;
}

const ok = (message: string): Finding => ({ status: 'ok', message });
const warning = (message: string): Finding => ({ status: 'warning', message });

function checkSource(input: SnapshotInput, signal: AbortSignal): Promise<{ finding: Finding; missing: MissingGrants }> {
  return withFirstSession({ endpoint: findEndpoint('source', input.source) }, signal, async (session) => {
    const cipher = (await session.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'"))[0]?.[1];
    const finding = ok(`version ${session.version}, ${cipher ? 'with' : 'without'} TLS`);
    return { finding, missing: await findMissingGrants(session, input) };
  });
}

function describeGrants({ tables }: SourceTables): Finding {
  const bytes = bytesOfTables(tables);
  return ok(`${countOf(tables.length, 'table')} readable, about ${formatSize(bytes)}`);
}

const granting = (status: Finding['status'], problem: string, grants: string[]): Finding => ({
  status,
  message: `${problem} Run: ${grants.join(' ')}`,
});

function checkLog(source: SourceTables, input: SnapshotInput): Finding {
  const { log, notes, isUsable } = wordForecast(foresee(source, paceOf(input)));
  assertSealable(source.tables, paceOf(input), { ...source, hasLog: isUsable });
  return (isUsable && notes.length === 0 ? ok : warning)([log, ...notes].join(' '));
}

/** Does once each thing that a run does to a destination. */
async function checkDestination(input: SnapshotInput, signal: AbortSignal): Promise<Finding> {
  const store = await openStore(input.to, signal);
  const folder = workKeys.folder(`check-${randomUUID()}`);
  try {
    await assertWritesOnce(store, `${folder}/a`, await fixBytes(store, `${folder}/a`, Buffer.from('check')));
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
  if (store.keepsDeleted) return warning(versionsNote(store));
  return ok(`${store.url} takes writes, conditional writes, copies and deletes`);
}

async function checkTemporal(taskQueue: string): Promise<Finding> {
  const config = await temporalConfig();
  if (!config.isGiven) {
    const program = findProgram('temporal');
    const embedded = 'TEMPORAL_ADDRESS is not set, so a run starts a private server';
    return program ? ok(`${embedded} with ${program}`) : warning(`${embedded}, which it must first download`);
  }
  if (!(await hasPollers(await connectClient(config), taskQueue))) return warning(noWorker(taskQueue));
  return ok(
    printable(
      `${config.connection.address}, namespace ${config.namespace}, with a worker on ${taskQueue}, which has its own variables and --allow`,
    ),
  );
}

export async function run(tables: string[], options: { json?: boolean; taskQueue?: string }): Promise<void> {
  const { json, taskQueue = defaults.taskQueue, ...fields } = options;
  const input = inputFromFlags(snapshotInput, { tables, ...fields });
  input.to = normalizeDestination(input.to, process.cwd());
  const signal = interruption();

  const checks: ({ name: string } & Finding)[] = [];
  const record = async <Found>(
    name: string,
    find: () => Promise<Found> | Found,
    judge: (found: Found) => Finding,
  ): Promise<Found | undefined> => {
    try {
      const found = await find();
      checks.push({ name, ...judge(found) });
      return found;
    } catch (error) {
      signal.throwIfAborted();
      checks.push({ name, status: 'failed', message: toSafeError(error).messageFor('command') });
      return undefined;
    }
  };
  const check = (name: string, find: () => Promise<Finding> | Finding): Promise<Finding | undefined> =>
    record(name, find, (finding) => finding);
  const readTables = (): Promise<SourceTables> => readSourceTables(findEndpoint('source', input.source), input, signal);
  const checkGrants = async (missing: MissingGrants): Promise<void> => {
    const unread = 'The user may not read all that the patterns name, or a name is wrong.';
    if (missing.tables.length > 0) checks.push({ name: 'grants', ...granting('failed', unread, missing.tables) });
    const source = missing.tables.length > 0 ? undefined : await record('grants', readTables, describeGrants);
    if (source && isSealed(input)) await check('log', () => checkLog(source, input));
    const serial = missing.log.filter((grant) => !checks.some(({ message }) => message.includes(grant)));
    const slow =
      'Tables are read whole inside the seal unless the user may read the log, and the parents of their cascades.';
    if (serial.length > 0) checks.push({ name: source ? 'parents' : 'log', ...granting('warning', slow, serial) });
    const unlocked = 'The user may not lock the tables, as --lock needs.';
    if (missing.lock.length > 0) checks.push({ name: 'lock', ...granting('failed', unlocked, missing.lock) });
    const unnamed = 'Triggers, routines and events are not copied, and the user may not see them all to name them.';
    if (missing.objects.length > 0) checks.push({ name: 'objects', ...granting('warning', unnamed, missing.objects) });
  };
  const reached = await record(
    'source',
    () => checkSource(input, signal),
    ({ finding }) => finding,
  );
  if (reached) await checkGrants(reached.missing);
  await check('destination', () => checkDestination(input, signal));
  await check('temporal', () => checkTemporal(taskQueue));

  const passed = checks.every(({ status }) => status !== 'failed');
  if (json) printJson({ ok: passed, checks });
  else print(layOut(checks, Math.min(process.stdout.columns || 80, 120)).join('\n'));
  if (!passed) process.exitCode = exitCodes.usage;
}

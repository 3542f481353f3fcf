import { usageError } from '../../contract/errors.ts';
import type { CreatedObjects } from '../../contract/jobs.ts';
import type { StoredDefinition } from '../../contract/manifest.ts';
import { printable, quoteName, someOf } from '../../contract/names.ts';
import type { ObjectName } from '../mysql/catalog.ts';
import { errnos, hasErrno, mayPass, MysqlError } from '../mysql/errors.ts';
import { describeObject, inOwnDatabases, readObjects } from '../mysql/objects.ts';
import { Session } from '../mysql/session.ts';
import { quoteTable, quoteText } from '../mysql/sql.ts';
import { fewNotes } from './notes.ts';
import { restoreReceipts, type RestoredTable } from './receipts.ts';
import type { RestoreRun } from './restore-run.ts';
import { refusedAs, Staging } from './staging.ts';
import { createDatabase } from './target.ts';

// Creates views, triggers, routines and events as their source had them. No body is ever changed.

const quoted = '(?:`(?:[^`]|``)*`|"(?:[^"]|"")*")';
export const definerClause = new RegExp(`DEFINER=(${quoted})(?:@(${quoted}))?`);

/** As an account, or on MariaDB a role, is written in SQL. */
export function definerOf({ sql, isBytes }: StoredDefinition): string {
  const [, ...names] = definerClause.exec(isBytes ? Buffer.from(sql, 'latin1').toString() : sql) ?? [];
  const unquote = (name: string): string => name.slice(1, -1).replaceAll(name.charAt(0).repeat(2), name.charAt(0));
  return names.flatMap((name) => (name ? quoteText(unquote(name)) : [])).join('@') || 'CURRENT_USER';
}

export const lacksDefiners = (objects: StoredDefinition[]): Error =>
  usageError(
    printable(
      `The target has no account ${someOf([...new Set(objects.map(definerOf))])}, the definer of ${someOf(objects.map(describeObject), 5)}. ` +
        'Nothing was changed. Create it there, with the privileges that it has on the source.',
    ),
  );

/** The server prints an event's state itself, before its comment and its body. */
const eventState = new RegExp(
  `^((?:${quoted}|[^\`"])*? ON COMPLETION (?:NOT )?PRESERVE) (ENABLE|DISABLE(?: ON \\w+)?)`,
);

const statementOf = ({ kind, sql }: StoredDefinition): string =>
  kind === 'EVENT' ? sql.replace(eventState, '$1 DISABLE') : sql;

const noSuchUser = 1449;
/** A table, a view, a column or a function that a view needs. */
const lacksInput = [errnos.noSuchTable, errnos.unknownDatabase, 1054, 1305, 1356, 1630];

/** Runs a statement under the settings that an object was created with. Returns the codes of its warnings. */
async function defineAs(session: Session, object: StoredDefinition, sql: string): Promise<string[]> {
  const { charset, collation, sqlMode = '', timeZone = '+00:00', isBytes } = object;
  const [ownMode] = await session.row<[string]>('SELECT @@sql_mode');
  try {
    await session.query(`SET time_zone = ${quoteText(timeZone)}, collation_connection = ${collation},
      sql_mode = ${quoteText(sqlMode)}, character_set_client = ${charset}`);
    await session.execute(Buffer.from(sql, isBytes ? 'latin1' : 'utf8'));
    return (await session.query<[string, string]>('SHOW WARNINGS')).map(([, code]) => code);
  } finally {
    if (session.isOpen)
      await session.query(`SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = ${quoteText(ownMode)}`);
  }
}

const drop = (session: Session, { kind, name }: ObjectName): Promise<unknown> =>
  session.query(`DROP ${kind} IF EXISTS ${quoteName(name)}`);

/**
 * Has the target try, in the staging database, what it will be asked for after the swap: each routine and event as it is, and
 * for views and triggers, which need their tables, an empty one under each definer and setting.
 */
export async function tryObjects(staging: Staging, objects: StoredDefinition[]): Promise<void> {
  const { session } = staging;
  const trials = new Map<string, StoredDefinition>();
  for (const object of objects) {
    const { kind, charset, collation, sqlMode, sql } = object;
    const head = `CREATE ${definerClause.exec(sql)?.[0] ?? ''} ${kind} trial`;
    if (kind === 'VIEW' || kind === 'TRIGGER') {
      const trial = kind === 'VIEW' ? `${head} AS SELECT 1` : `${head} BEFORE INSERT ON loaded FOR EACH ROW SET @a = 1`;
      trials.set([trial, charset, collation, sqlMode].join(), { ...object, sql: trial });
    } else if (kind !== 'PACKAGE BODY') trials.set(describeObject(object), { ...object, sql: statementOf(object) });
  }
  await session.query(`USE ${quoteName(staging.name)}`);
  for (const trial of trials.values()) {
    const name = trial.kind === 'VIEW' || trial.kind === 'TRIGGER' ? 'trial' : trial.name;
    await drop(session, { ...trial, name });
    const failed = `The target would not create ${describeObject(trial)} as ${printable(definerOf(trial))}, so nothing was changed`;
    const warnings = await refusedAs(failed, defineAs(session, trial, trial.sql));
    await drop(session, { ...trial, name });
    if (warnings.includes(String(noSuchUser)))
      throw lacksDefiners(objects.filter((one) => definerOf(one) === definerOf(trial)));
  }
}

async function readPlanned(staging: Staging): Promise<StoredDefinition[]> {
  const { result } = await staging.need(restoreReceipts.start());
  const objects: StoredDefinition[] = [];
  while (objects.length < (result.objects ?? 0))
    objects.push(await staging.need(restoreReceipts.object(objects.length)));
  return objects;
}

/** For a rehearsal: creates and drops each trigger on its staged table. A DDL on the source may have broken it. */
export async function tryTriggers(staging: Staging, tables: RestoredTable[]): Promise<void> {
  const { session } = staging;
  const triggers = (await readPlanned(staging)).flatMap((trigger) => {
    const table = tables.find(({ to }) => to.database === trigger.database && to.table === trigger.table);
    // MariaDB keeps the statement as it was typed, and with a database in its head it would reach the live table.
    const isQualified =
      /^[^]*?\sFOR\s+EACH\s+ROW/i.exec(trigger.sql.replace(definerClause, ''))?.[0].includes('.') ?? true;
    return table && !isQualified ? { ...trigger, database: table.staged.database, label: describeObject(trigger) } : [];
  });
  await inOwnDatabases(session, triggers, async (trigger) => {
    await drop(session, trigger);
    await refusedAs(`A restore could not create ${trigger.label}`, defineAs(session, trigger, trigger.sql));
    await drop(session, trigger);
  });
}

/** Creates them all anew, so that it may run twice. One that the target refuses does not hold the others back. */
export async function createObjects({ staging }: RestoreRun): Promise<CreatedObjects> {
  const { session } = staging;
  const objects = await readPlanned(staging);
  // As in the swap, the application's queries queue behind a DDL that waits.
  await session.query('SET lock_wait_timeout = 2');
  for (const { database, databaseCollation } of new Map(objects.map((one) => [one.database, one])).values()) {
    await createDatabase(session, database, databaseCollation);
  }
  await inOwnDatabases(session, objects, async (object) => void (await drop(session, object)));

  // Only the server knows what a view needs, so each that lacks something waits for the others.
  const waiting = new Map<StoredDefinition, MysqlError>();
  const create = (object: StoredDefinition): Promise<void> =>
    defineAs(session, object, statementOf(object)).then(
      () => void waiting.delete(object),
      (error: MysqlError) => {
        if (!error.serverText || mayPass(error)) throw error;
        waiting.set(object, error);
      },
    );
  await inOwnDatabases(session, objects, create);
  for (let before = Infinity; waiting.size > 0 && waiting.size < before;) {
    before = waiting.size;
    await inOwnDatabases(
      session,
      [...waiting.keys()].filter(({ kind }) => kind === 'VIEW'),
      create,
    );
  }

  const [notes, failures]: [string[], string[]] = [[], []];
  for (const [object, error] of waiting) {
    // Its table may have been left out on purpose.
    const list = object.kind === 'VIEW' && hasErrno(error, ...lacksInput) ? notes : failures;
    list.push(`The restore lacks ${describeObject(object)}. The target said: ${error.serverText}`);
  }
  const accepted = objects.filter((one) => !waiting.has(one));
  const created = new Map((await readObjects(session, accepted)).map((one) => [describeObject(one), one]));
  const toEnable: string[] = [];
  for (const object of accepted) {
    const found = created.get(describeObject(object));
    if (!found)
      notes.push(`The target has dropped ${describeObject(object)}, as it does an event whose time has passed.`);
    else if (found.sql !== statementOf(object).replace(/;$/, ''))
      notes.push(`The target prints ${describeObject(object)} otherwise than the source did.`);
    else if (object.kind !== 'VIEW' && found.databaseCollation !== object.databaseCollation) {
      notes.push(
        `The variables of ${describeObject(object)} have the collation ${found.databaseCollation} of their database, and had ${object.databaseCollation}.`,
      );
    }
    if (found && object.kind === 'EVENT' && eventState.exec(object.sql)?.[2] !== 'DISABLE') {
      toEnable.push(
        `ALTER DEFINER=${definerOf(object)} EVENT ${quoteTable({ ...object, table: object.name })} ENABLE;`,
      );
    }
  }
  const enabling = toEnable.map((sql) => printable(`An event is disabled. To enable it, run: ${sql}`));
  return { objects: created.size, notes: fewNotes([...notes, ...enabling]), failures: failures.slice(0, 10) };
}

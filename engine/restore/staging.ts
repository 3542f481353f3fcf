import { z } from 'zod';
import {
  incurableError,
  permanentError,
  RangesnapError,
  transientError,
  type ErrorKind,
} from '../../contract/errors.ts';
import { quoteName, type TableName } from '../../contract/names.ts';
import { assertSameRelease } from '../../contract/release.ts';
import { errnos, hasErrno, isDenied, serverReasonOf } from '../mysql/errors.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable, quoteText } from '../mysql/sql.ts';
import { decodeReceipt, type Receipt } from '../store/receipts.ts';
import { restoreReceipts } from './receipts.ts';

// The SQL mode is not strict, so that zero and invalid dates load. Bad rows are caught by their warnings, and by
// reading them back.
const sessionSettings = `SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION', sql_notes = 1,
  foreign_key_checks = 0, unique_checks = 1, innodb_lock_wait_timeout = 30
  /*!80000 , transaction_read_only = 0, explicit_defaults_for_timestamp = 1 */
  /*!80400 , restrict_fk_on_non_standard_key = 0 */
  /*M! , tx_read_only = 0, check_constraint_checks = 0, system_versioning_alter_history = KEEP */`;

/**
 * Settings that would change or refuse a table that the source accepted. Not every server has them, and not every user
 * may turn them off.
 */
const policies = ['sql_generate_invisible_primary_key', 'sql_require_primary_key', 'innodb_strict_mode'];
const unknownVariable = 1193;

const noSuchThread = 1094;
const receiptsAtOnce = 200;
/** Receipts are written in statements of about this many characters, which is far below any max_allowed_packet in use. */
const statementLength = 2 ** 16;

/** The most connections that share one step's tables, besides the step's own connection. */
export const maxHelpers = 4;

/**
 * A restore's own databases on the target. Its receipts live there, not in the destination: they commit together with
 * the rows that they stand for, and the destination can be read-only.
 */
export class Staging {
  /** The name of the database that holds the receipts. The names of the other staging databases begin with it. */
  readonly name: string;
  /** The table with a row for each row group that is loaded. */
  readonly loaded: string;
  /** The table with the receipts. */
  readonly receiptsTable: TableName;
  /** The piece of work whose lock this connection holds. */
  private work = '';

  constructor(
    readonly session: Session,
    readonly id: string,
  ) {
    this.name = `_rangesnap_${id.toLowerCase().replace('-', '_')}`;
    this.loaded = `${quoteName(this.name)}.loaded`;
    this.receiptsTable = { database: this.name, table: 'receipts' };
  }

  /**
   * The staging database for the restore's nth database: `new` holds the loaded tables, and `old` receives the tables
   * that they replace.
   */
  database(role: 'new' | 'old', nth: number): string {
    return `${this.name}_${role}${nth}`;
  }

  /**
   * Takes the named lock for one piece of work, such as a job. The connections of an earlier attempt that still holds it are
   * killed, since a frozen worker would otherwise keep its locks, or wake up in the middle of a later step.
   */
  async takeOver(work: string): Promise<void> {
    this.work = work;
    await this.setUpSession();
    await this.killHolders([work]);
    await this.lock(work);
    const helpers = await this.killHolders(
      Array.from({ length: maxHelpers }, (_, helperNumber) => `${work}+${helperNumber}`),
    );
    for (const helper of helpers) {
      // The lock becomes free only when the killed connection's statement has ended.
      await this.lock(helper);
      await this.session.query(`DO RELEASE_LOCK(${this.lockName(helper)})`);
    }
    await this.assertOwnRelease();
  }

  /** Makes this connection a helper of `owner`, so that whoever takes over the owner's work ends this connection too. */
  async becomeHelperOf(owner: Staging, helperNumber: number): Promise<void> {
    await this.setUpSession();
    await this.liftPolicies();
    await this.lock(`${owner.work}+${helperNumber}`);
    // Another attempt may have taken over before this helper had its lock, and so missed it. The owner has then lost its own lock.
    const holder = await this.session.value(`SELECT IS_USED_LOCK(${this.lockName(owner.work)})`);
    if (holder !== owner.session.connectionId)
      throw transientError('Another attempt has taken over this step of the restore.');
  }

  private async setUpSession(): Promise<void> {
    await this.session.query(sessionSettings);
    // A COUNT or a DDL on a large table can run for hours without sending anything.
    this.session.patienceMs = 6 * 3_600_000;
  }

  private lockName(work: string): string {
    return quoteText(`${this.name}:${work}`);
  }

  private async lock(work: string): Promise<void> {
    if ((await this.session.value(`SELECT GET_LOCK(${this.lockName(work)}, 60)`)) === '1') return;
    throw transientError('An earlier attempt is still rolling back on the target.');
  }

  /** Kills the connections that hold the locks for these pieces of work. Returns the pieces that had a holder. */
  private async killHolders(works: string[]): Promise<string[]> {
    const holders = await this.session.row(
      `SELECT ${works.map((work) => `IS_USED_LOCK(${this.lockName(work)})`).join(', ')}`,
    );
    for (const holder of holders) {
      if (holder) await this.session.query(`KILL ${Number(holder)}`).catch(ignoring(noSuchThread));
    }
    return works.filter((_, nth) => holders[nth]);
  }

  /** Lets this session define tables as the source did, as far as its user may. */
  async liftPolicies(): Promise<void> {
    for (const policy of policies) {
      await this.session.query(`SET ${policy} = 0`).catch((error: unknown) => {
        if (!isDenied(error) && !hasErrno(error, unknownVariable)) throw error;
      });
    }
  }

  /**
   * Sets short lock timeouts. The application's queries queue behind a DDL that waits for a lock, so this session gives
   * up soon and its step is retried.
   */
  async prepareForLiveChanges(): Promise<void> {
    await this.liftPolicies();
    await this.session.query('SET lock_wait_timeout = 2, innodb_lock_wait_timeout = 2');
  }

  /**
   * Runs `work`, and drops the staging databases if it fails with one of these kinds of error, after which a resume
   * could not succeed.
   */
  async dropOn<Result>(kinds: ErrorKind[], work: () => Promise<Result>): Promise<Result> {
    try {
      return await work();
    } catch (error) {
      if (error instanceof RangesnapError && kinds.includes(error.kind)) await this.drop();
      throw error;
    }
  }

  async create(): Promise<void> {
    await this.session.query(`CREATE DATABASE IF NOT EXISTS ${quoteName(this.name)}`);
    await this.session.query(`CREATE TABLE IF NOT EXISTS ${this.loaded}
      (tbl INT, part INT, row_group INT, PRIMARY KEY (tbl, part, row_group)) ENGINE = InnoDB`);
    await this.session.query(`CREATE TABLE IF NOT EXISTS ${this.receipts}
      (name VARBINARY(64) PRIMARY KEY, json LONGBLOB NOT NULL) ENGINE = InnoDB`);
  }

  async define(sql: string, failed: string): Promise<void> {
    await refusedAs(failed, this.session.query(sql));
  }

  async read<Value>(receipt: Receipt<Value>): Promise<Value | undefined> {
    const select = `SELECT json FROM ${this.receipts} WHERE name = ${quoteText(receipt.key)}`;
    const json = await this.session.value(select).catch(ignoring(errnos.noSuchTable, errnos.unknownDatabase));
    return json === undefined ? undefined : decodeReceipt(this.name, receipt, json);
  }

  /** Reads a receipt that an earlier step must have written, and fails if it is missing. */
  async need<Value>(receipt: Receipt<Value>): Promise<Value> {
    const value = await this.read(receipt);
    if (value !== undefined) return value;
    throw incurableError(`The target has no work of the restore ${this.id} in ${this.name}. Start a new restore.`);
  }

  /** Like `need`, with one statement for many receipts. */
  async needAll<Value>(receipts: Receipt<Value>[]): Promise<Value[]> {
    const values: Value[] = [];
    for (let first = 0; first < receipts.length; first += receiptsAtOnce) {
      const some = receipts.slice(first, first + receiptsAtOnce);
      const names = some.map(({ key }) => quoteText(key)).join(', ');
      const found = new Map(
        await this.session.query<[string, string]>(`SELECT name, json FROM ${this.receipts} WHERE name IN (${names})`),
      );
      for (const receipt of some) {
        const json = found.get(receipt.key);
        values.push(json === undefined ? await this.need(receipt) : decodeReceipt(this.name, receipt, json));
      }
    }
    return values;
  }

  write<Value>(receipt: Receipt<Value>, value: NoInfer<Value>): Promise<void> {
    return this.writeAll([[receipt, value]]);
  }

  /** Like `write`, with one statement for many small receipts. */
  async writeAll<Value>(entries: [Receipt<Value>, NoInfer<Value>][]): Promise<void> {
    let rows: string[] = [];
    let length = 0;
    for (const [nth, [{ key, schema }, value]] of entries.entries()) {
      const row = `(${quoteText(key)}, ${quoteText(JSON.stringify(z.encode(schema, value)))})`;
      rows.push(row);
      length += row.length;
      if (length < statementLength && nth < entries.length - 1) continue;
      await this.session.query(`REPLACE INTO ${this.receipts} VALUES ${rows.join(', ')}`);
      rows = [];
      length = 0;
    }
  }

  async erase<Value>(receipt: Receipt<Value>): Promise<void> {
    await this.session.query(`DELETE FROM ${this.receipts} WHERE name = ${quoteText(receipt.key)}`);
  }

  /** Refuses a restore that another release began, and a user who may not read the staging database. */
  private async assertOwnRelease(): Promise<void> {
    const start = await this.read({ ...restoreReceipts.start(), schema: z.unknown() });
    if (start !== undefined) assertSameRelease(start);
  }

  private get receipts(): string {
    return quoteTable(this.receiptsTable);
  }

  /**
   * Drops all staging databases. The one with the receipts goes last, so that a restore that is interrupted here can
   * still be resumed.
   */
  async drop(): Promise<void> {
    const all = (await this.session.query<[string]>('SHOW DATABASES')).flat();
    const own = all.filter((name) => name.startsWith(this.name));
    for (const database of own.sort().reverse()) {
      await this.session.query(`DROP DATABASE IF EXISTS ${quoteName(database)}`);
    }
  }
}

/**
 * Turns the server's refusal of a DDL into an error that says `failed` and quotes the server. Use it only for a DDL
 * that reads no rows, whose error cannot hold a row value.
 */
export const refusedAs = <Result>(failed: string, defining: Promise<Result>): Promise<Result> =>
  defining.catch((error: unknown) => {
    if (hasErrno(error, ...errnos.tableNotLocked)) throw error;
    throw permanentError(`${failed}. The target said: ${serverReasonOf(error)}`);
  });

function ignoring(...numbers: number[]): (error: unknown) => undefined {
  return (error) => {
    if (hasErrno(error, ...numbers)) return undefined;
    throw error;
  };
}

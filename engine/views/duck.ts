import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { DuckDBConnection } from '@duckdb/node-api';
import { RangesnapError } from '../../contract/errors.ts';
import { printable } from '../../contract/names.ts';
import { waitingFor } from '../../contract/waits.ts';

export const duckName = (name: string): string => `"${name.replaceAll('"', '""')}"`;
export const duckText = (text: string): string => `'${text.replaceAll("'", "''")}'`;

/** DuckDB cannot work with less. */
const leastMemory = 64 * 2 ** 20;

/** An error of DuckDB's. Its own words can quote values, so the message has only its class. */
export class DuckError extends RangesnapError {
  readonly #said: string;

  constructor(said: string) {
    const kind = /^([A-Z][A-Za-z ]{1,30}) Error:/.exec(said)?.[1] ?? 'Unknown';
    const advice: Record<string, string> = {
      'Out of Memory': 'Lower partitionsAtOnce, or give the worker more memory.',
      IO: `Check that ${printable(tmpdir())} has room.`,
    };
    const otherwise =
      'Its message may quote a value, and is withheld. Look for a value that a cast or a function refuses.';
    super('permanent', `DuckDB failed with its ${kind} Error. ${advice[kind] ?? otherwise}`);
    this.#said = said;
  }

  /** Repeat it only for a statement that has read no row. */
  get said(): string {
    return this.#said;
  }
}

/** A DuckDB that reaches nothing but a folder of its own, which goes with it. */
export class Duck {
  private constructor(
    private readonly connection: DuckDBConnection,
    readonly folder: string,
    readonly signal?: AbortSignal,
  ) {}

  static async use<Result>(
    memory: number,
    signal: AbortSignal | undefined,
    work: (duck: Duck) => Promise<Result>,
  ): Promise<Result> {
    // It is large, and only views need it.
    const { DuckDBInstance } = await import('@duckdb/node-api');
    const folder = await mkdtemp(join(tmpdir(), 'rangesnap-'));
    // One thread, as each of a worker's has one core.
    const instance = await DuckDBInstance.create(':memory:', {
      ...{
        threads: '1',
        memory_limit: `${Math.floor(Math.max(leastMemory, memory / 2))}B`,
        temp_directory: join(folder, 'spill'),
      },
      ...{
        autoinstall_known_extensions: 'false',
        autoload_known_extensions: 'false',
        enable_external_file_cache: 'false',
      },
    });
    const connection = await instance.connect();
    const interrupt = (): void => connection.interrupt();
    signal?.addEventListener('abort', interrupt);
    try {
      await connection.run(`SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET allowed_directories = [${duckText(folder)}];
        SET enable_external_access = false; SET lock_configuration = true`);
      return await work(new Duck(connection, folder, signal));
    } finally {
      signal?.removeEventListener('abort', interrupt);
      connection.closeSync();
      instance.closeSync();
      await rm(folder, { recursive: true, force: true });
    }
  }

  /** Numbers of 64 bits come as text. */
  async query<Row = unknown[]>(sql: string): Promise<Row[]> {
    const { signal } = this;
    signal?.throwIfAborted();
    try {
      return (await waitingFor(signal, { isPatient: true }, this.connection.runAndReadAll(sql))).getRowsJson() as Row[];
    } catch (error) {
      signal?.throwIfAborted();
      throw new DuckError((error as Error).message);
    }
  }
}

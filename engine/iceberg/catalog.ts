import { permanentError, type RangesnapError } from '../../contract/errors.ts';
import { printable, tableLabel, type TableName } from '../../contract/names.ts';
import { marks, type IcebergTable } from './metadata.ts';

/** A catalog's tables follow a mirror's. Each call may be repeated, and a late one changes nothing. */
export interface Catalog {
  register(name: TableName, table: IcebergTable): Promise<void>;
  /** Removes the entry, if it is this table's, and no file. */
  drop(name: TableName, table: IcebergTable): Promise<void>;
  /** What went wrong, in words that hold no secret, and whether trying again may help. Undefined for a bug of ours. */
  explain(error: unknown): { problem: string; mayPass: boolean } | undefined;
}

/** How long a catalog may take to answer. */
const answerMs = 20_000;

/** For one request. */
export const untilAnswered = (signal?: AbortSignal): AbortSignal =>
  AbortSignal.any([AbortSignal.timeout(answerMs), ...(signal ? [signal] : [])]);

type Properties = Record<string, string | undefined> | undefined;

export const isEntryOf = (table: IcebergTable, properties: Properties): boolean =>
  properties?.[marks.location] === table.location && properties[marks.origin] === table.origin;

export const versionIn = (properties: Properties): number => Number(properties?.[marks.version] ?? 0);

export const notOurs = (name: TableName): RangesnapError =>
  permanentError(
    `It has a table ${tableLabel(name)} that is not this mirror's. Drop or rename that table, or use another catalog.`,
  );

export const foreignCommit = (name: TableName, sign: string): RangesnapError =>
  permanentError(
    `Another writer has committed to its table ${tableLabel(name)} (${printable(sign.slice(0, 300))}), which a mirror ` +
      'does not support. Stop that writer, and drop the table from the catalog without purging it.',
  );

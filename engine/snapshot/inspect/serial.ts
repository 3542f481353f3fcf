import { usageError } from '../../../contract/errors.ts';
import type { Pace } from '../../../contract/settings.ts';
import { bytesOfTables, type Table } from '../../mysql/schema.ts';
import { withFate } from '../../run/fate.ts';
import type { RunTable } from '../../run/stored-tables.ts';

// The limits on what a seal reads whole.

/** Any other engine changes inside a transaction. */
export function assertTransactional(all: Table[]): void {
  const tables = all
    .filter(({ schema }) => schema.engine !== 'InnoDB')
    .map(({ schema: { database, table, engine } }) => ({ database, table, engine }));
  if (tables.length > 0) throw usageError({ code: 'notTransactional', tables });
}

/** Refuses if the seal's one connection would have too much to read. The tables come largest first. */
export function assertSealable(all: RunTable[], { maxSerialBytes: limit }: Pace): void {
  const serial = all.filter(({ fate }) => fate.kind === 'readInSeal');
  assertTransactional(serial);
  const bytes = bytesOfTables(serial);
  if (bytes > limit) throw usageError({ code: 'sealTooLarge', bytes, limit, tables: withFate('readInSeal', serial) });
}

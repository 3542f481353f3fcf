import { verificationError } from '../../contract/errors.ts';
import type { Key, TableSchema } from '../../contract/manifest.ts';
import { tableLabel } from '../../contract/names.ts';
import { zip } from '../../contract/zip.ts';
import type { Session } from './session.ts';
import { boundariesOf, TableKey } from './table-key.ts';

const perStatement = 500;

/** Asks the server, the only judge of order, for the first boundary that does not follow the one before it. */
export async function firstOutOfOrder(session: Session, key: TableKey, boundaries: Key[]): Promise<number | undefined> {
  const tests = zip(boundaries.slice(1), boundaries).map(([next, previous]) => `${key.precedes(previous, next)} AS t`);
  for (let start = 0; start < tests.length; start += perStatement) {
    const batch = tests.slice(start, start + perStatement);
    const answers = (await session.query(`SELECT ${batch.join(', ')}`)).flat();
    const wrong = zip(batch, answers).findIndex(([, answer]) => answer !== '1');
    if (wrong >= 0) return start + wrong + 1;
  }
  return undefined;
}

/** Ranges between increasing boundaries hold every row once, whatever the boundaries are. */
export async function assertIncreasing(
  session: Session,
  { schema, ranges }: { schema: TableSchema; ranges: { from?: Key }[] },
): Promise<void> {
  const wrong = await firstOutOfOrder(session, new TableKey(schema), boundariesOf(ranges));
  if (wrong === undefined) return;
  throw verificationError(
    `The boundaries of ${tableLabel(schema)} are out of order at range ${wrong + 2}. Start a new snapshot.`,
  );
}

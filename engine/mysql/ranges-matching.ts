import type { Key, RowTest, TableSchema } from '../../contract/manifest.ts';
import { literalOf } from './row-filter.ts';
import { Session } from './session.ts';
import { boundariesOf, TableKey } from './table-key.ts';

const perStatement = 500;

/** For each of a table's ranges, whether it can hold rows that pass some tests. Only those of the key's first column tell. */
export async function rangesMatching(
  session: Session,
  { schema, ranges }: { schema: TableSchema; ranges: { from?: Key }[] },
  tests: RowTest[],
): Promise<boolean[]> {
  const [first] = new TableKey(schema).columns;
  const matching = ranges.map(() => true);
  // An ENUM's index has its positions, and servers disagree on the order of UUIDs.
  if (!first || first.prefix || /^(enum|uuid|inet|float|double)/.test(first.schema.type)) return matching;
  const { rule, descending } = first;
  const boundaries = boundariesOf(ranges).map(([value = '']) => rule.literal(value));
  for (const test of tests.filter(({ column, operator }) => column.name === first.schema.name && operator !== '!=')) {
    const value = literalOf(test);
    for (let start = 0; start < boundaries.length; start += perStatement) {
      const list = boundaries
        .slice(start, start + perStatement)
        .map((one) => `(${one} > ${value}) - (${one} < ${value}) AS s`);
      for (const [nth, sign] of (await session.row(`SELECT ${list.join(', ')}`)).entries()) {
        // All values on one side of a boundary are at most its own, and all on the other at least that.
        const [lesser, greater] = [start + nth + Number(descending), start + nth + Number(!descending)];
        if (sign === '-1' && !test.operator.startsWith('<')) matching[lesser] = false;
        if (sign === '1' && !test.operator.startsWith('>')) matching[greater] = false;
      }
    }
  }
  return matching;
}

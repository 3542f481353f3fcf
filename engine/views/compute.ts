import { countOf } from '../../contract/units.ts';
import { viewError, type Partition } from '../../contract/views.ts';
import { MirrorTables } from '../repository/mirror-tables.ts';
import { Duck } from './duck.ts';
import { stageInputs } from './inputs.ts';
import { grainOf } from './partitions.ts';
import {
  countDiffering,
  defineQuery,
  digestsOf,
  partitionColumn,
  queryName,
  storedRowsOf,
  type Digest,
} from './result.ts';
import type { PlannedView } from './view-run.ts';

const remedy =
  'A row of those tables must feed only the partition of its own date, at this grain, and any other table that gives dates, ' +
  'such as a calendar, must be in partitionOf too';

/** Leaves the rows of some partitions in DuckDB's table `result`, and returns their digests. Refuses rows that cannot be right. */
export async function computeRows(
  duck: Duck,
  mirror: MirrorTables,
  planned: PlannedView,
  partitions: Partition[],
): Promise<Digest[]> {
  const { view, inputs, columns, digests } = planned;
  await stageInputs(duck, mirror, inputs, { grain: grainOf(view), partitions });
  await defineQuery(duck, view);
  const isWanted = `list_contains([${partitions.map((one) => one ?? 2 ** 31).join(', ')}], coalesce(${partitionColumn}::BIGINT, ${2 ** 31}))`;
  const isSplit = inputs.some(({ partitionOf }) => partitionOf);
  await duck.query(
    `CREATE OR REPLACE TEMP TABLE result AS FROM ${storedRowsOf(view, columns, queryName)} WHERE ${isSplit ? 'TRUE' : isWanted}`,
  );
  const found = await digestsOf(duck, view, columns, 'temp.result');
  if (found.some(([partition]) => !partitions.includes(partition))) {
    throw viewError(view, 'partitionOf', `is wrong: the rows of some partitions gave rows in others. ${remedy}`);
  }
  const differing = digests ? countDiffering(partitions, found, digests) : 0;
  if (differing > 0) {
    const problem = `${countOf(differing, 'partition')}, computed apart, differed from the whole query's rows`;
    throw isSplit
      ? viewError(view, 'partitionOf', `is wrong: ${problem}. ${remedy}`)
      : viewError(
          view,
          'query',
          `does not always give the same rows: ${problem}. Give every LIMIT, window and list a full ORDER BY`,
        );
  }

  return found;
}

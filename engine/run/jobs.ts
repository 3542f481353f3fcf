import { jobsPerPage, maxGroups, type Job, type PlanSummary, type TableGroup } from '../../contract/jobs.ts';
import { tableLabel } from '../../contract/names.ts';
import { sumOf } from '../../contract/sums.ts';
import { countOf } from '../../contract/units.ts';
import { TableKey } from '../mysql/table-key.ts';
import type { TablePlan } from '../planner/plan-table.ts';

/** What packing needs to know of a table, without its schema and boundaries. */
export interface TableOutline extends TableGroup {
  bytes: number;
  connections: number;
  /** The ranges that need a job, if not all do. */
  todo?: number[];
}

/** A child workflow costs about as much as copying a few megabytes, so tables below this share one. */
const sharedBytes = 16 * 2 ** 20;
const maxSharedTables = 100;

export function outline({ schema, ranges, rowBytes }: TablePlan): TableOutline {
  const estimatedRows = sumOf(ranges, 'estimatedRows');
  // A read that is not in key order has a second connection watching for DDL.
  const connections = new TableKey(schema).ordered ? 1 : 2;
  return {
    name: tableLabel(schema),
    ranges: ranges.length,
    estimatedRows,
    bytes: estimatedRows * rowBytes,
    connections,
    todo: [...ranges.keys()].filter((range) => !ranges[range]!.carried),
  };
}

const shorten = (name: string): string => (name.length > 130 ? `${name.slice(0, 129)}…` : name).toWellFormed();

const hasWork = ({ todo }: TableOutline): boolean => todo?.length !== 0;

/** The run's child workflows, the largest tables' first. */
export function packJobs(tables: TableOutline[], noun: 'range' | 'part'): Job[] {
  const packs: { firstTable: number; tables: TableOutline[]; bytes: number }[] = [];
  tables.forEach((table, firstTable) => {
    const open = packs.at(-1);
    const fits = open && open.bytes + table.bytes <= sharedBytes && open.tables.length < maxSharedTables;
    // A job's tables are neighbours, so it may span some that need nothing.
    if (fits && table.ranges === 1 && open.tables[0]!.ranges === 1 && hasWork(open.tables[0]!)) {
      open.tables.push(table);
      open.bytes += table.bytes;
    } else packs.push({ firstTable, tables: [table], bytes: table.bytes });
  });

  return packs
    .sort((one, other) => other.bytes - one.bytes)
    .flatMap(({ firstTable, tables: all }) => {
      const { name, ranges, todo } = all[0]!;
      const packed = all.slice(0, all.findLastIndex(hasWork) + 1);
      const connections = Math.max(...packed.map((table) => table.connections));
      return (todo ?? [...Array(ranges).keys()]).map((range) => {
        const rest =
          packed.length > 1 ? `and ${countOf(packed.length - 1, 'more table')}` : `${noun} ${range + 1} of ${ranges}`;
        return { label: `${shorten(name)} ${rest}`, firstTable, tables: packed.length, range, connections };
      });
    })
    .map((job, index) => ({ index, ...job }));
}

export function summarize(outlines: TableGroup[], jobs: Job[]): PlanSummary {
  const tables = outlines.map(({ name, estimatedRows }) => ({ name, estimatedRows, ranges: 0 }));
  for (const job of jobs) for (const table of tables.slice(job.firstTable, job.firstTable + job.tables)) table.ranges++;
  const shown = tables.length > maxGroups ? maxGroups - 1 : tables.length;
  const groups = tables
    .slice(0, shown)
    .map(({ name, ranges, estimatedRows }) => ({ name: shorten(name), ranges, estimatedRows }));
  const rest = tables.slice(shown);
  if (rest.length > 0) {
    groups.push({
      name: countOf(rest.length, 'more table'),
      ranges: sumOf(rest, 'ranges'),
      estimatedRows: sumOf(rest, 'estimatedRows'),
    });
  }
  return { jobs: jobs.length, tables: tables.length, groups, firstJobs: jobs.slice(0, jobsPerPage) };
}

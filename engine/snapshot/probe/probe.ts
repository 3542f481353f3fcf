import pMap, { pMapSkip } from 'p-map';
import type { Job, PlanSummary, ReportTables } from '../../../contract/jobs.ts';
import type { TableIndex } from '../../../contract/manifest.ts';
import { tableLabel } from '../../../contract/names.ts';
import { isSealed, planSettings } from '../../../contract/settings.ts';
import { sumOf } from '../../../contract/sums.ts';
import { readCheckpoint, tablesInCopy } from '../../changes/checkpoint.ts';
import { assertIncreasing } from '../../mysql/boundaries.ts';
import { metSchemaChange } from '../../mysql/schema.ts';
import { mapWithSessions } from '../../mysql/session-pool.ts';
import type { Session } from '../../mysql/session.ts';
import { TableKey } from '../../mysql/table-key.ts';
import { planningConnections, sizingOf, tablePlanner } from '../../planner/plan-tables.ts';
import { assertRangeCount, type Sizing } from '../../planner/sizing.ts';
import { planSmallTables } from '../../planner/small-tables.ts';
import { tablePath } from '../../repository/layout.ts';
import { jobsAt, packJobs, summarize, type TableOutline } from '../../run/jobs.ts';
import { fixPlans, pageOf, planFromIndex } from '../../run/packing.ts';
import { recall } from '../../run/recall.ts';
import { receipts, type Inventory, type TablePlan } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import { needReceipt, writeReceiptOnce } from '../../store/receipts.ts';
import { storeConcurrency } from '../../store/store.ts';
import { assertDefinitionUnchanged } from '../inspect/exclusions.ts';
import { isOverdue } from '../refresh/overdue.ts';
import { migrateIndex } from './migrate-index.ts';
import { reencodeOutdated, withoutDeletes } from './outdated.ts';
import { auditPlan, leftToSeal, needsNoPlan, repairPlan, reuseRanges } from './reuse-ranges.ts';
import { leaveToSealIfSmall, mayBeLeftToSeal } from './small-in-seal.ts';

function outline({ schema, ranges, rowBytes }: TablePlan): TableOutline {
  const estimatedRows = sumOf(ranges, 'estimatedRows');
  // A read that is not in key order has a second connection watching for DDL.
  const connections = new TableKey(schema).ordered ? 1 : 2;
  return {
    name: tableLabel(schema),
    ranges: ranges.length,
    estimatedRows,
    bytes: estimatedRows * rowBytes,
    connections,
    todo: ranges.flatMap(({ reused }, range) => (reused ? [] : range)),
  };
}

/** Makes the plans of a run's tables, each according to its strategy. */
class StrategyPlanner {
  private readonly planByProbing: ReturnType<typeof tablePlanner>;
  private readonly mayBeLeftToSeal: (tableNumber: number) => boolean;
  private readonly damagedFiles: Inventory['damagedFiles'];

  constructor(
    private readonly run: Run,
    private readonly sizing: Sizing,
    inventory: Inventory,
  ) {
    this.damagedFiles = inventory.damagedFiles;
    this.mayBeLeftToSeal = mayBeLeftToSeal(inventory);
    this.planByProbing = tablePlanner(sizing);
  }

  needsPlan(table: RunTable): boolean {
    return !needsNoPlan(table, this.run.start.input, this.sizing) || this.damagedFilesOf(table) !== undefined;
  }

  /** Plans consecutive tables, the first of which has the number `first`. */
  async planPage(session: Session, first: number, page: RunTable[]): Promise<TablePlan[]> {
    const indexes = await pMap(page, (table) => this.readBaseIndex(table), { concurrency: storeConcurrency });
    const small = await planSmallTables(session, await this.newlyCopied(page), this.sizing);
    const plans: TablePlan[] = [];
    for (const [offset, table] of page.entries()) {
      const measured = small.get(table);
      if (!measured) plans.push(await this.planTable(session, table, indexes[offset]));
      else plans.push(this.mayBeLeftToSeal(first + offset) ? leaveToSealIfSmall(measured) : measured);
    }
    return plans;
  }

  /** The tables that are copied without regard to any stored ranges. */
  private async newlyCopied(page: RunTable[]): Promise<RunTable[]> {
    const isNewlyCopied = async (table: RunTable): Promise<boolean> =>
      table.strategy.kind === 'copied' && !(await this.run.layout.rangesToRepair(table));
    return pMap(page, async (table) => ((await isNewlyCopied(table)) ? table : pMapSkip), {
      concurrency: storeConcurrency,
    });
  }

  private damagedFilesOf({ schema }: RunTable): string[] | undefined {
    return this.damagedFiles?.[tablePath(schema)];
  }

  private async readBaseIndex({ strategy }: RunTable): Promise<TableIndex | undefined> {
    const { start, layout } = this.run;
    return start.base && 'base' in strategy ? layout.readBaseIndex(start.base, strategy.base) : undefined;
  }

  private async planTable(session: Session, table: RunTable, index?: TableIndex): Promise<TablePlan> {
    const { run } = this;
    const { schema, strategy } = table;
    try {
      const plan = await this.planByStrategy(session, table, index);
      // Boundaries are values from the table, and a DDL could have moved hidden values into the key.
      if (plan.ranges.length > 1 && strategy.kind !== 'stale') await assertDefinitionUnchanged(run, schema, session);
      return plan;
    } catch (error) {
      if (!isSealed(run.start.input) || !(await metSchemaChange(error, schema, run))) throw error;
      if (strategy.kind === 'readInSeal') return leftToSeal(schema);
      // The table's copy job will run into the schema change too, and will leave the table to the seal.
      return { ...leftToSeal(schema), ranges: [{ estimatedRows: 0 }] };
    }
  }

  private async planFullRead(session: Session, table: RunTable): Promise<TablePlan> {
    const isMostlyNew = table.strategy.kind === 'copied' && table.strategy.isMostlyNew;
    const repairable = isMostlyNew ? undefined : await this.run.layout.rangesToRepair(table);
    return repairable ? repairPlan(table, repairable, this.sizing) : this.planByProbing(session, table);
  }

  private async planByStrategy(session: Session, table: RunTable, baseIndex?: TableIndex): Promise<TablePlan> {
    const { run, sizing, planByProbing } = this;
    const { strategy, schema } = table;
    if (strategy.kind === 'readInSeal') {
      const repairable = await run.layout.rangesToRepair(table);
      // A MEMORY table is small, and has no estimates to plan by.
      const isProbed = !repairable && schema.engine !== 'MEMORY';
      return leftToSeal(schema, isProbed ? (await planByProbing(session, table)).ranges : repairable);
    }
    if (!baseIndex || !('base' in strategy)) return this.planFullRead(session, table);
    if (strategy.kind === 'stale') return planFromIndex(baseIndex);
    const migrated = await migrateIndex(run, table, baseIndex);
    if (!migrated) return this.planFullRead(session, table);
    if (migrated.rewriting) return run.start.input.audit ? planByProbing(session, table) : migrated.rewriting;
    const { index } = migrated;
    if (run.start.input.audit) return auditPlan(table, index, sizing);
    const reused = await reuseRanges(session, table, index, sizing, this.damagedFilesOf(table));
    if (strategy.base.mirror)
      return withoutDeletes(reused, run.start.input.deletes === 'rewrite' ? () => true : isOverdue);
    return strategy.base.plainPages ? reused : reencodeOutdated(run, reused);
  }
}

/** The outline of a table that needs no job. */
function idleOutline({ schema, strategy }: RunTable): TableOutline {
  const ranges = 'base' in strategy ? strategy.base.ranges : 1;
  return { name: tableLabel(schema), ranges, todo: [], estimatedRows: 0, bytes: 0, connections: 1 };
}

/** Groups the tables to plan by the receipt that will hold their plans. A page goes by the number of its first table. */
function groupByPage(run: Run, tables: RunTable[], toPlan: Set<number>): Map<number, RunTable[]> {
  const pages = new Map<number, RunTable[]>();
  for (const [tableNumber, table] of tables.entries()) {
    if (!toPlan.has(tableNumber)) continue;
    const first = pageOf(run, tableNumber);
    pages.set(first, [...(pages.get(first) ?? []), table]);
  }
  return pages;
}

/** Plans every table that has no plan yet, several at once, and stores the run's jobs. */
export async function probe(run: Run, report: ReportTables): Promise<PlanSummary> {
  const { id, store, server, signal, start } = run;
  const inventory = await recall(run, receipts.inventory(id), needReceipt);
  const tables = start.base ? tablesInCopy(inventory, await readCheckpoint(run)) : inventory.tables;
  const planner = new StrategyPlanner(run, sizingOf(tables, planSettings(start.input)), inventory);
  const proposed = tables.flatMap((table, tableNumber) => (planner.needsPlan(table) ? tableNumber : []));
  const toPlan = new Set(await run.layout.fixTablesToPlan(proposed));

  const pool = { server, connections: planningConnections(run.loadLimits), signal };
  const outlines = tables.map(idleOutline);
  let tablesDone = 0;
  let ranges = 0;
  await mapWithSessions(pool, [...groupByPage(run, tables, toPlan)], async (session, [first, page]) => {
    const plans = await fixPlans(run, first, () => planner.planPage(session, first, page));
    for (const plan of plans) {
      const sharesJob = first >= start.firstSmallTable && plan.ranges.length === 1;
      if (!sharesJob) ranges += plan.ranges.length;
      assertRangeCount(ranges);
      await assertIncreasing(session, plan);
    }
    tablesDone += page.length;
    report({ tablesDone, tables: toPlan.size });
    outlines.splice(first, plans.length, ...plans.map(outline));
  });
  return summarize(outlines, await writeReceiptOnce(store, receipts.jobs(id), packJobs(outlines, 'range')));
}

export const readJobs = async ({ id, store }: Run, indexes: number[]): Promise<Job[]> =>
  jobsAt(await needReceipt(store, receipts.jobs(id)), indexes);

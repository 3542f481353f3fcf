import type { PlanSummary, RunRef, TableGroup } from '../../contract/jobs.ts';
import { printable } from '../../contract/names.ts';
import { nameOfView } from '../../contract/views.ts';
import { MirrorTables } from '../repository/mirror-tables.ts';
import { summarize } from '../run/jobs.ts';
import { openRunStore, type Scope } from '../run/run.ts';
import { fixReceipt, needReceipt, readReceipt } from '../store/receipts.ts';
import { isProblem, noteProblem } from './records.ts';
import { ViewPlanner } from './view-planner.ts';
import { openForViews, viewReceipts, type PlannedView, type ViewsPlan } from './view-run.ts';

/** A view that cannot be planned keeps its rows, and its record says why. The others go on. */
export async function planViews(ref: RunRef, scope: Scope, memory: number): Promise<PlanSummary> {
  const [store, { id }] = [await openRunStore(ref, scope), ref];
  const start = await needReceipt(store, viewReceipts.start(id));
  const mirror = new MirrorTables(store);
  const outline = ({ view, batches }: PlannedView): TableGroup => ({
    name: printable(view.name),
    ranges: batches.length,
    estimatedRows: 0,
  });
  const make = async (): Promise<ViewsPlan> => {
    const plan: ViewsPlan = { views: [], problems: [], jobs: [] };
    for (const view of start.views) {
      try {
        const planned = await new ViewPlanner(mirror, await openForViews(store), view, {
          ...start,
          id,
          memory,
          signal: scope.signal,
        }).plan();
        if (planned) plan.views.push(planned);
      } catch (error) {
        if (!isProblem(error)) throw error;
        if (!start.input.dryRun) await noteProblem(mirror, nameOfView(view), error);
        const message = error.message.includes(view.name) ? error.message : `${printable(view.name)}: ${error.message}`;
        plan.problems.push({ kind: error.kind, message });
      }
    }
    for (const [firstTable, { view, batches }] of start.input.dryRun ? [] : plan.views.entries()) {
      for (const range of batches.keys()) {
        const label = `${printable(view.name)} batch ${range + 1} of ${batches.length}`;
        plan.jobs.push({ index: plan.jobs.length, label, firstTable, tables: 1, range, connections: 1 });
      }
    }
    return plan;
  };
  const { views, jobs } =
    (await readReceipt(store, viewReceipts.plan(id))) ?? (await fixReceipt(store, viewReceipts.plan(id), await make()));
  return summarize(views.map(outline), jobs);
}

import type { Key, TableSchema } from '../../contract/manifest.ts';
import { rowsIn, sum } from '../../contract/sums.ts';
import { isStatementTimeout } from '../mysql/errors.ts';
import { isSafeBoundary } from '../mysql/prefix-keys.ts';
import type { Table } from '../mysql/schema.ts';
import type { TableKey } from '../mysql/table-key.ts';
import { cellsToSplit, cut, weigh, type Cell, type Stretch } from './cells.ts';
import type { Prober } from './prober.ts';
import { assertRangeCount, probeBudget, wantedRanges, type Sizing } from './sizing.ts';
import { makeCell, Splitter } from './splitter.ts';

/** Why a table is one range, or why its ranges may be uneven. */
export type PlanNote =
  | { code: 'unsplittable'; obstacle: string }
  | { code: 'budgetSpent'; budget: number }
  | { code: 'timeSpent' | 'slowProbe' | 'staleStatistics' | 'noSafeBoundary' };

export interface PlannedRange {
  /** Its lower boundary, included. The first range has none. */
  from?: Key;
  estimatedRows: number;
}

export interface ProbedPlan {
  schema: TableSchema;
  ranges: PlannedRange[];
  rowBytes: number;
  probes: number;
  milliseconds: number;
  note?: PlanNote;
}

/** Stands for the unknown size of a table until a first cell is measured. */
const placeholderRows = 2 ** 42;
/** InnoDB's overhead for each row is more, so statistics that say less are stale. */
const leastRowBytes = 16;
/** A table whose size is hidden by stale statistics gets at least the budget of this many ranges. */
const staleRanges = 16;
/** Time is checked between rounds. */
const maxSplitsPerRound = 256;

/** Finds one table's boundaries within its budget. Estimates decide only the balance: any boundaries cover every row. */
export async function planTable(table: Table, key: TableKey, prober: Prober, sizing: Sizing): Promise<ProbedPlan> {
  const started = performance.now();
  const planner = new Planner(table, key, prober, sizing, started + sizing.probeMs);
  const ranges = await planner.plan();
  const { rowBytes, note } = planner;
  const milliseconds = Math.round(performance.now() - started);
  return { schema: table.schema, ranges, rowBytes: Math.round(rowBytes), probes: prober.probes, milliseconds, note };
}

class Planner {
  rowBytes: number;
  note?: PlanNote;
  private cells: Cell[] = [];
  /** The estimate for a table that is not probed. */
  private wholeRows: number;
  private isStale = false;
  private readonly splitter: Splitter;

  constructor(
    private readonly table: Table,
    private readonly key: TableKey,
    private readonly prober: Prober,
    private readonly sizing: Sizing,
    private readonly deadline: number,
  ) {
    this.rowBytes = Math.max(leastRowBytes, table.statistics.bytes / Math.max(1, table.statistics.rows));
    this.wholeRows = table.statistics.rows;
    this.splitter = new Splitter(prober, key.columns);
  }

  async plan(): Promise<PlannedRange[]> {
    try {
      await this.findCells();
    } catch (error) {
      if (!isStatementTimeout(error)) throw error;
      this.note = { code: 'slowProbe' };
    }
    return this.cells.length > 0 ? this.boundaries() : [{ estimatedRows: this.wholeRows }];
  }

  private async findCells(): Promise<void> {
    const { statistics } = this.table;
    if (!this.affordable(2, 1)) return;
    const { allRows, rowBytes } = await this.prober.sample();
    this.rowBytes = rowBytes;
    this.wholeRows = allRows ?? Math.max(statistics.rows, 1);
    if (this.key.obstacle && this.key.columns.length === 0) {
      this.note = { code: 'unsplittable', obstacle: this.key.obstacle };
      return;
    }
    if (allRows !== undefined && this.rangesFor(allRows) === 1) return;

    const first = this.affordable(1 + this.prober.probesPerEstimate, 1) && (await this.prober.firstKey());
    if (!first) return;
    const estimates = await this.prober.estimate([{ from: first.key.slice(0, 1) }]);
    this.cells = estimates.map((all) => makeCell(first, undefined, all));
    await this.measure();

    // The first rows may be unlike the rest, so statistics are better where they agree on the row count.
    const agreement = statistics.rows / rowsIn(this.cells);
    const areFresh = agreement > 0.5 && agreement < 2 && statistics.bytes / statistics.rows > leastRowBytes;
    if (areFresh && statistics.bytes > 2 ** 20) this.rowBytes = statistics.bytes / statistics.rows;
    await this.refine();
  }

  private rangesFor(rows: number): number {
    return wantedRanges(this.sizing, rows, rows * this.rowBytes);
  }

  /** How many steps of this cost the budget still allows, noting why if none. */
  private affordable(probes: number, ranges: number): number {
    const budget = probeBudget(this.sizing, this.isStale ? Math.max(ranges, staleRanges) : ranges);
    const steps = Math.floor((budget - this.prober.probes) / probes);
    if (steps < 1) this.note = { code: 'budgetSpent', budget };
    else if (performance.now() >= this.deadline) this.note = { code: 'timeSpent' };
    else return steps;
    return 0;
  }

  private async split(cells: Cell[]): Promise<Map<Cell, [Cell, Cell]>> {
    const halves = await this.splitter.split(cells);
    this.cells = this.cells.flatMap((cell) => halves.get(cell) ?? [cell]);
    return halves;
  }

  /**
   * Finds the table's size without its statistics. It follows a saturated cell down until the server gives real
   * estimates, and takes the saturated cells passed on the way to be as dense as that one. A deep dive means that the
   * statistics are stale and much rests on it, so then it averages several.
   */
  private async measure(): Promise<void> {
    const [whole] = this.cells;
    if (!whole?.saturated) return;
    const least = whole.rows;
    whole.rows = placeholderRows;
    const densities: number[] = [];
    const budget = probeBudget(this.sizing, staleRanges);
    try {
      do {
        const open = this.cells.filter((cell) => cell.saturated && !cell.final);
        if (open.length === 0) break;
        const heaviest = open.reduce((one, other) => (other.rows > one.rows ? other : one));
        densities.push(await this.dive(heaviest, least, densities.length));
        this.isStale ||= this.cells.some((cell) => cell.saturated && cell.rows < placeholderRows / 16);
      } while (this.isStale && densities.length < 8 && this.prober.probes < budget / 3);
    } finally {
      const density = sum(densities) / (densities.length || 1);
      for (const cell of this.cells) if (cell.saturated) cell.rows = Math.max(least, cell.rows * density);
    }
  }

  /** Returns the real rows for each placeholder row at the bottom. `turn` varies the way down. */
  private async dive(cell: Cell, least: number, turn: number): Promise<number> {
    // Each step halves what is left, so this many reach the bottom of any table.
    for (let step = 0; step < 64 && !cell.final && this.affordable(this.splitter.probesPerSplit, staleRanges); step++) {
      const halves = (await this.split([cell])).get(cell);
      if (!halves) continue;
      const saturated = halves.filter((half) => half.saturated);
      const next = saturated[(step + turn) % saturated.length];
      if (!next) return rowsIn(halves) / cell.rows;
      cell = next;
    }
    return cell.saturated ? least / cell.rows : 0;
  }

  private async refine(): Promise<void> {
    for (;;) {
      const ranges = this.rangesFor(rowsIn(this.cells));
      assertRangeCount(ranges);
      const wanted = ranges > 1 ? cellsToSplit(this.cells, ranges) : [];
      if (wanted.length === 0) this.note = undefined;
      const splits = wanted.length > 0 ? this.affordable(this.splitter.probesPerSplit, ranges) : 0;
      if (splits === 0) break;
      await this.split(wanted.slice(0, Math.min(splits, maxSplitsPerRound)));
    }
    const ranges = this.rangesFor(rowsIn(this.cells));
    const share = rowsIn(this.cells) / ranges;
    // Running out while only polishing the cuts is not worth a warning.
    if (cut(this.weighed(), ranges).every(({ rows }) => rows < 1.05 * share) && ranges > 1) this.note = undefined;
    if (this.isStale && this.cells.some((cell) => cell.saturated)) {
      this.note = { code: 'staleStatistics' };
    }
  }

  private weighed(): Stretch[] {
    const weights = weigh(this.cells, this.rangesFor(rowsIn(this.cells)));
    return this.cells.map(({ first, rows }, index) => ({ first, rows: weights[index] ?? rows }));
  }

  private async boundaries(): Promise<PlannedRange[]> {
    const column = this.key.prefixColumn;
    const usable: Stretch[] = [];
    for (const cell of this.weighed()) {
      const [before, prefix] = [usable.at(-1), cell.first.texts.at(-1)];
      const isSafe = !column || (prefix !== undefined && isSafeBoundary(column.schema, prefix));
      if (before && !isSafe) before.rows += cell.rows;
      else usable.push(cell);
    }
    const ranges = cut(usable, this.rangesFor(rowsIn(usable)));
    if (ranges.length === 1 && usable.length < this.cells.length) {
      this.note = { code: 'noSafeBoundary' };
    }
    // Rows that moved between two probes, or prefixes that the collation finds equal, can leave boundaries out of order.
    for (let wrong; (wrong = await this.prober.firstOutOfOrder(ranges.map(({ first }) => first.key))) !== undefined;) {
      const joined = ranges
        .slice(wrong - 1, wrong + 1)
        .reduce((one, other) => ({ ...one, rows: one.rows + other.rows }));
      ranges.splice(wrong - 1, 2, joined);
    }
    return ranges.map(({ first, rows }, index) => ({
      from: index > 0 ? first.key : undefined,
      estimatedRows: Math.round(rows),
    }));
  }
}

import type { Part } from '../../contract/manifest.ts';
import { sumOf } from '../../contract/sums.ts';

const originalsKey = 'rangesnap.originals';

/** The rows that have one original in one column. */
interface Runs {
  /** Each run's first row and its length. */
  pairs: number[];
  /** The last run's first row, and the row after it. */
  first: number;
  end: number;
}

/** The originals of some rows, counted from 0: those of a batch, or of a row group. */
export interface RowOriginals {
  rows: number;
  columns: { originals: Map<number, string> }[];
}

/** Gathers the originals of a part's values, for its metadata: `{"<position>": {"<original>": [first, length, …]}}`. */
export class OriginalsWriter {
  count = 0;
  /** Roughly what they take in the footer. */
  bytes = 0;
  private readonly byField = new Map<number, Map<string, Runs>>();

  add(batch: RowOriginals, firstRow: number): void {
    batch.columns.forEach(({ originals }, index) => {
      if (originals.size === 0) return;
      const byOriginal = this.byField.get(index + 1) ?? new Map<string, Runs>();
      this.byField.set(index + 1, byOriginal);
      this.count += originals.size;
      for (const [row, original] of originals) {
        let runs = byOriginal.get(original);
        if (!runs) {
          byOriginal.set(original, (runs = { pairs: [], first: -1, end: -1 }));
          this.bytes += original.length + 64;
        }
        if (runs.end === firstRow + row) runs.pairs[runs.pairs.length - 1] = ++runs.end - runs.first;
        else {
          runs.first = firstRow + row;
          runs.end = runs.first + 1;
          runs.pairs.push(runs.first, 1);
          this.bytes += 10;
        }
      }
    });
  }

  toMetadata(): { key: string; value: string }[] {
    if (this.count === 0) return [];
    const pairsOf = (byOriginal: Map<string, Runs>): Record<string, number[]> =>
      Object.fromEntries([...byOriginal].map(([original, { pairs }]) => [original, pairs]));
    const fields = [...this.byField].map(([field, byOriginal]) => [field, pairsOf(byOriginal)] as const);
    return [{ key: originalsKey, value: JSON.stringify(Object.fromEntries(fields)) }];
  }
}

/** Puts a part's originals back into the batches that are read from it. */
export class OriginalsReader {
  /** For each column that has any: its runs by first row. */
  private readonly byColumn = new Map<number, { first: number; length: number; original: string }[]>();

  constructor(metadata: { key: string; value?: string }[] | undefined, part: Part) {
    const json = metadata?.find(({ key }) => key === originalsKey)?.value ?? '{}';
    let count = 0;
    for (const [field, byOriginal] of Object.entries(JSON.parse(json) as Record<string, Record<string, number[]>>)) {
      const runs = [];
      for (const [original, pairs] of Object.entries(byOriginal)) {
        for (let at = 0; at < pairs.length; at += 2) {
          const [first, length] = [pairs[at], pairs[at + 1]];
          if (first === undefined || length === undefined) throw new RangeError();
          runs.push({ first, length, original });
        }
      }
      count += sumOf(runs, 'length');
      this.byColumn.set(
        Number(field) - 1,
        runs.sort((one, other) => one.first - other.first),
      );
    }
    if (count !== part.originals) throw new RangeError();
  }

  fill(batch: RowOriginals, firstRow: number): void {
    const endRow = firstRow + batch.rows;
    for (const [index, runs] of this.byColumn) {
      const column = batch.columns[index];
      if (!column) throw new RangeError();
      for (const { first, length, original } of runs) {
        if (first >= endRow) break;
        for (let row = Math.max(first, firstRow); row < Math.min(first + length, endRow); row++) {
          column.originals.set(row - firstRow, original);
        }
      }
    }
  }
}

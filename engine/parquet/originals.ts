import type { Part } from '../../contract/manifest.ts';
import { sumOf } from '../../contract/sums.ts';

const originalsKey = 'rangesnap.originals';

/** For one column: each original, with its rows as pairs of a run's first row and its length. */
type Runs = Map<string, number[]>;

/** The originals of some rows, counted from 0: those of a batch, or of a row group. */
export interface RowOriginals {
  rows: number;
  columns: { originals: Map<number, string> }[];
}

/** Gathers the originals of a part's values, for its metadata: `{"<field id>": {"<original>": [first, length, …]}}`. */
export class OriginalsWriter {
  count = 0;
  /** Roughly what they take in the footer. */
  bytes = 0;
  private readonly byField = new Map<number, Runs>();

  add(batch: RowOriginals, firstRow: number): void {
    batch.columns.forEach(({ originals }, index) => {
      if (originals.size === 0) return;
      const byOriginal = this.byField.get(index + 1) ?? new Map<string, number[]>();
      this.byField.set(index + 1, byOriginal);
      this.count += originals.size;
      for (const [row, original] of originals) {
        let runs = byOriginal.get(original);
        if (!runs) {
          byOriginal.set(original, (runs = []));
          this.bytes += original.length + 64;
        }
        if (runs.at(-2)! + runs.at(-1)! === firstRow + row) runs[runs.length - 1]!++;
        else {
          runs.push(firstRow + row, 1);
          this.bytes += 10;
        }
      }
    });
  }

  toMetadata(): { key: string; value: string }[] | undefined {
    if (this.count === 0) return undefined;
    const fields = [...this.byField].map(([field, runs]) => [field, Object.fromEntries(runs)] as const);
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
        for (let at = 0; at < pairs.length; at += 2) runs.push({ first: pairs[at]!, length: pairs[at + 1]!, original });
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
      for (const { first, length, original } of runs) {
        if (first >= endRow) break;
        for (let row = Math.max(first, firstRow); row < Math.min(first + length, endRow); row++) {
          batch.columns[index]!.originals.set(row - firstRow, original);
        }
      }
    }
  }
}

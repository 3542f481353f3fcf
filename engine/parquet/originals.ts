import type { ColumnBatch } from '../columns/batch.ts';

export const originalsKey = 'rangesnap.originals';

/** For one column: each original, with its rows as pairs of a run's first row and its length. */
type Runs = Map<string, number[]>;

/** Gathers the originals of a part's values, for its metadata: `{"<field id>": {"<original>": [first, length, …]}}`. */
export class OriginalsWriter {
  count = 0;
  /** Roughly what they take in the footer. */
  bytes = 0;
  private readonly byField = new Map<number, Runs>();

  add(batch: ColumnBatch, firstRow: number): void {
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

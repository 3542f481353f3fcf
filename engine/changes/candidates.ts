import type { TableName } from '../../contract/names.ts';
import type { ColumnBatch } from '../columns/batch.ts';
import { keysOf, linkOf, type BatchValues, type LinkColumns } from './batch-values.ts';
import type { Referenced } from './cascade-graph.ts';
import type { CopiedRows } from './copied-rows.ts';
import { LineList } from './line-list.ts';
import type { LinkValue } from './link-values.ts';
import type { SpillSpace } from './spill.ts';
import { ValueSet } from './value-set.ts';

/** One foreign key by which cascades have reached a table. */
export interface Inlet {
  parent: TableName;
  /** Its columns. */
  ordinals: number[];
  /** A row is a candidate if it has one of these values... */
  gone: LineList[];
  /** ...or one that the parent's copy lacks. Set if that may have been made after the parent lost the value. */
  remaining?: { copy: CopiedRows; ordinals: number[] };
  /** Whether its candidates may have been deleted. */
  mayDelete: boolean;
}

export interface KeyMarks {
  key(key: string): void;
  pause(): Promise<void> | undefined;
}

/** False if one of them could not be spelled. */
export async function markKeys(keys: (string | null | undefined)[], marks: KeyMarks): Promise<boolean> {
  for (const key of keys) {
    if (typeof key !== 'string') return false;
    marks.key(key);
    const wait = marks.pause();
    if (wait) await wait;
  }
  return true;
}

/** Finds a table's candidates: the copied rows that a cascade may have changed. */
export class Candidates {
  /** A row counts once for each way in which it is found. */
  count = 0;
  private isSure = true;
  private readonly keys: BatchValues<string | undefined>;
  private readonly outlets: { number: number; link: LinkColumns; lost: LineList }[];

  /** `outlets` are the lists by which the table passes deletes on. */
  constructor(
    private readonly rows: CopiedRows,
    private readonly space: SpillSpace,
    outlets: Referenced<unknown>[],
    private readonly marks: KeyMarks,
  ) {
    this.keys = keysOf(rows.table.schema);
    this.outlets = outlets.map(({ number, ordinals }) => ({
      ...{ number, link: linkOf(rows.table, ordinals) },
      lost: new LineList(space),
    }));
  }

  /** False if it met a value or a key that only the server could match. */
  async search(inlet: Inlet): Promise<boolean> {
    const { gone, remaining } = inlet;
    const { values } = linkOf(this.rows.table, inlet.ordinals);
    const budget = 2 * this.space.budget;
    const addGone = async (set: ValueSet): Promise<void> => {
      for (const list of gone) {
        for await (const lines of list.read()) {
          for (const value of lines.map((line) => values.fold(values.fromLine(line)))) {
            if (value === undefined) this.isSure = false;
            else set.add(value);
          }
        }
      }
    };
    for await (const set of ValueSet.pieces(budget, addGone)) {
      if (set.isEmpty) continue;
      await this.scan(inlet, (value) => {
        const folded = values.fold(value);
        return folded === undefined || set.has(folded);
      });
    }
    if (!remaining) return this.isSure;

    const referenced = linkOf(remaining.copy.table, remaining.ordinals);
    const addRemaining = (set: ValueSet): Promise<void> =>
      remaining.copy.forEach(referenced.indexes, (batch) => {
        for (const value of referenced.read(batch)) if (value !== null && value !== undefined) set.add(value);
      });
    for await (const set of ValueSet.pieces(budget, addRemaining)) await this.scan(inlet, (value) => set.lacks(value));
    return this.isSure;
  }

  /** By list, the values of the candidates that may have been deleted. */
  async finish(): Promise<[number, LineList][]> {
    for (const { lost } of this.outlets) await lost.close();
    return this.outlets.map(({ number, lost }) => [number, lost]);
  }

  private async scan({ ordinals, mayDelete }: Inlet, isCandidate: (value: LinkValue) => boolean): Promise<void> {
    if (!this.isSure) return;
    const { rows } = this;
    const link = linkOf(rows.table, ordinals);
    const outlets = mayDelete ? this.outlets : [];
    const indexes = [link, this.keys, ...outlets.map((outlet) => outlet.link)].flatMap((one) => one.indexes);
    await rows.forEach(indexes, (batch) => {
      const found: number[] = [];
      link.read(batch).forEach((value, row) => {
        if (value === undefined || (value !== null && isCandidate(value))) found.push(row);
      });
      return found.length > 0 ? this.mark(batch, found, outlets) : undefined;
    });
  }

  private async mark(batch: ColumnBatch, found: number[], outlets: Candidates['outlets']): Promise<void> {
    this.count += found.length;
    const keys = this.keys.read(batch);
    if (
      !(await markKeys(
        found.map((row) => keys[row]),
        this.marks,
      ))
    )
      this.isSure = false;
    for (const { link, lost } of outlets) {
      const all = link.read(batch);
      const values = found.map((row) => all[row]).filter((value) => value !== null);
      if (values.includes(undefined)) this.isSure = false;
      await lost.write(values.flatMap((value) => (value === undefined ? [] : link.values.toLine(value))));
    }
  }
}

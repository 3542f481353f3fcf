import type { Key, Part } from '../../../contract/manifest.ts';
import { sumOf } from '../../../contract/sums.ts';
import { boundsOfRange, TableKey } from '../../mysql/table-key.ts';
import type { Run } from '../../run/run.ts';
import type { ViewedTable } from './judge.ts';
import { findPieces } from './pieces.ts';
import type { Readers, View } from './pin.ts';
import { Rereader } from './rereader.ts';
import { together } from './views.ts';

/** A range that is to be read whole. */
export interface WholeRange {
  table: ViewedTable;
  /** All of its table's. */
  ranges: { from?: Key }[];
  range: number;
}

interface Piece extends WholeRange {
  /** What follows FROM. */
  rows: string;
  /** Its place in its range. */
  nth: number;
}

/** Reads whole ranges, each on all the connections that see its table at the instant. */
export class WholeReads {
  private readonly rereaders: Rereader[] = [];
  /** By range, and then by piece. */
  private readonly parts = new Map<ViewedTable, Map<number, Part[][]>>();

  constructor(
    private readonly run: Run,
    private readonly view: View,
    private readonly memory: number,
  ) {}

  get rowsRead(): number {
    return sumOf(this.rereaders, 'rowsRead');
  }

  /** By range. */
  partsOf(table: ViewedTable): Map<number, Part[]> {
    return new Map([...(this.parts.get(table) ?? [])].map(([range, pieces]) => [range, pieces.flat()]));
  }

  async read(all: WholeRange[]): Promise<void> {
    const byReaders = new Map<Readers, WholeRange[]>();
    for (const whole of all) {
      const readers = this.view.readersOf(whole.table.schema);
      byReaders
        .set(readers, byReaders.get(readers) ?? [])
        .get(readers)
        ?.push(whole);
    }
    for (const [readers, ranges] of byReaders) await this.readOn(readers, await this.split(readers, ranges));
  }

  /** A table of one range has no plan, or one that could not split it. The largest pieces come first. */
  private async split([session, ...others]: Readers, all: WholeRange[]): Promise<Piece[]> {
    const pieces: (Piece & { bytes: number })[] = [];
    for (const whole of all) {
      const { table, ranges, range } = whole;
      const key = new TableKey(table.schema);
      const found =
        others.length > 0 && ranges.length === 1 && (await findPieces(this.run, session, table, 1 + others.length));
      const own = found || [key.wherever(key.within(boundsOfRange({ ranges }, range)))];
      const bytes = table.statistics.bytes / ranges.length / own.length;
      pieces.push(...own.map((rows, nth) => ({ ...whole, rows, nth, bytes })));
    }
    return pieces.sort((one, other) => other.bytes - one.bytes);
  }

  private async readOn(readers: Readers, pieces: Piece[]): Promise<void> {
    const sessions = readers.slice(0, pieces.length);
    const queue = pieces.values();
    const lanes = sessions.map(async (session) => {
      const rereader = new Rereader(this.run, session, this.memory, sessions.length);
      this.rereaders.push(rereader);
      for (const { table, range, rows, nth } of queue) {
        const byRange = this.parts.get(table) ?? new Map<number, Part[][]>();
        const stored = byRange.get(range) ?? [];
        this.parts.set(table, byRange.set(range, stored));
        const reread = rereader.open(table.schema, range);
        await reread.read(rows);
        await reread.finish(nth > 0, (parts) => void (stored[nth] = parts));
      }
      await rereader.settle();
    });
    await together(lanes, (error) => this.view.abort(error));
  }
}

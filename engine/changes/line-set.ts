import type { Spill } from '../run/receipts.ts';
import { LineBatch } from './line-batch.ts';
import { linesOf, SpillWriter, type SpillSpace } from './spill.ts';

/** How many spills are read at once. */
const fanIn = 8;

type Sorted = AsyncIterator<string[], void>;

/** Merges sorted sources, a piece at a time: all that cannot be undercut by a line that is still to come. */
async function* merge(sources: Sorted[]): AsyncGenerator<string[], void> {
  let open = sources.map((source) => ({ source, lines: [] as string[] }));
  for (;;) {
    await Promise.all(
      open.map(async (one) => (one.lines = one.lines.length > 0 ? one.lines : ((await one.source.next()).value ?? []))),
    );
    open = open.filter(({ lines }) => lines.length > 0);
    const [limit] = open.flatMap(({ lines }) => lines.slice(-1)).sort();
    if (limit === undefined) return;
    const piece = open.flatMap(({ lines }) => lines.splice(0, lines.findLastIndex((line) => line <= limit) + 1));
    yield piece.sort().filter((line, index) => line !== piece[index - 1]);
  }
}

/** A set of lines that may outgrow memory. It holds one open batch, and closes that into a sorted spill when it is full. */
export class LineSet {
  private batch = new LineBatch();
  private readonly spills: Spill[];

  /** `earlier` holds lines that it has from the start. */
  constructor(
    private readonly space: SpillSpace,
    earlier: readonly Spill[] = [],
  ) {
    this.spills = [...earlier];
  }

  get spilled(): readonly Spill[] {
    return this.spills;
  }

  /** Adds the line that is these two pieces. */
  add(head: string, rest: string): void {
    this.batch.add(head, rest);
  }

  get isFull(): boolean {
    return this.batch.bytes >= this.space.budget;
  }

  async spill(): Promise<void> {
    if (this.batch.count === 0) return;
    const writer = new SpillWriter(this.space);
    for (const chunk of this.takeBatch()) await writer.writeChunk(chunk);
    this.spills.push(await writer.finish());
  }

  /** Every line once, in order, in pieces. This uses the set up. */
  async *drain(): AsyncGenerator<string[], void, void> {
    const read = (spills: Spill[]): Sorted[] => spills.map((spill) => this.space.read(spill));
    if (this.spills.length === 0) for (const chunk of this.takeBatch()) yield linesOf(chunk);
    await this.spill();
    while (this.spills.length > fanIn) {
      await this.store(merge(read(this.spills.splice(0, Math.min(fanIn, this.spills.length - fanIn + 1)))));
    }
    yield* merge(read(this.spills.splice(0)));
  }

  private takeBatch(): Iterable<Buffer> {
    const chunks = this.batch.sorted(this.space.chunkBytes);
    this.batch = new LineBatch();
    return chunks;
  }

  private async store(pieces: AsyncIterable<string[]>): Promise<void> {
    const writer = new SpillWriter(this.space);
    for await (const lines of pieces) await writer.write(lines);
    this.spills.push(await writer.finish());
  }
}

/** Between the fields of a line. It sorts before all that a field holds. */
export const fieldSeparator = '\t';

/** Cuts sorted lines into lots that share their first field, and that one statement can hold. Yields the rest of each. */
export async function* lotsOf(
  pieces: AsyncIterable<string[]>,
  maxLines: number,
): AsyncGenerator<[string, string[]], void> {
  let [head, lot, bytes] = ['', [] as string[], 0];
  for await (const lines of pieces) {
    for (const line of lines) {
      const cut = line.indexOf(fieldSeparator);
      const isSame = cut === head.length && line.startsWith(head);
      if (lot.length > 0 && (!isSame || lot.length === maxLines || bytes > 2 ** 17)) {
        yield [head, lot];
        [lot, bytes] = [[], 0];
      }
      if (!isSame) head = line.slice(0, cut);
      lot.push(line.slice(cut + 1));
      bytes += line.length;
    }
  }
  if (lot.length > 0) yield [head, lot];
}

import type { Key, Part } from '../../../contract/manifest.ts';
import { tableLabel } from '../../../contract/names.ts';
import { rowsIn, sumOf } from '../../../contract/sums.ts';
import { keyColumnsOf, valueSeparator } from '../../changes/followed-key.ts';
import { fieldSeparator, LineSet, lotsOf } from '../../changes/line-set.ts';
import { SpillWriter, type SpillSpace } from '../../changes/spill.ts';
import type { Session } from '../../mysql/session.ts';
import { boundsOfRange, TableKey } from '../../mysql/table-key.ts';
import type { TablePlan } from '../../planner/plan-table.ts';
import { workKeys } from '../../repository/layout.ts';
import type { TableOutline } from '../../run/jobs.ts';
import { copiedParts } from '../../run/range-state.ts';
import { readWork, type Run, type RunTables } from '../../run/run.ts';
import { toJson } from '../../store/receipts.ts';
import { hasOneOf, KeyPlacer } from './locate-keys.ts';
import type { Rereader } from './rereader.ts';
import type { Order, SealedTable } from './sealed.ts';

/** Far longer lists become scans, and MariaDB rewrites those from 1,000 up. */
const keysPerStatement = 500;

const toKey = (text: string): Key => text.split(valueSeparator);

/** One range's dirty keys, as they come in lots. */
interface OpenRange {
  add(lines: string[]): Promise<void>;
  finish(): Promise<void>;
}

/** Reads what is dirty inside the sealing transaction, and writes each range's order for its patch. */
export class DirtyRanges {
  keys = 0;
  /** By table: the ranges that have an order, and their size. */
  private readonly ordered = new Map<number, { ranges: number; todo: number[]; rows: number; bytes: number }>();
  private last?: { place: number; plan: TablePlan };

  constructor(
    private readonly run: Run,
    private readonly session: Session,
    private readonly rereader: Rereader,
    private readonly space: SpillSpace,
    private readonly attempt: string,
  ) {}

  async readWhole(table: SealedTable): Promise<void> {
    const { ranges } = table.place === undefined ? { ranges: [{}] } : await this.planOf(table.place);
    for (const range of ranges.keys()) await this.readRange(table, ranges, range);
  }

  /** `tables` has, by the follower's tag, those whose keys count. */
  async readKeys(keys: LineSet, tables: Map<string, SealedTable>): Promise<void> {
    const { placed, counts } = await this.place(keys, tables);
    let open: (OpenRange & { head: string }) | undefined;
    for await (const [head, lines] of lotsOf(placed.drain(), keysPerStatement)) {
      if (head !== open?.head) {
        await open?.finish();
        const [tag, range] = head.split(' ');
        open = { head, ...(await this.openRange(tables.get(tag!)!, Number(range), counts.get(head)!)) };
      }
      await open.add(lines);
    }
    await open?.finish();
  }

  /** The patches, for packing into jobs. */
  outlines({ tables }: RunTables): TableOutline[] {
    return tables.map(({ schema }, place) => {
      const { ranges = 1, todo = [], rows = 0, bytes = 0 } = this.ordered.get(place) ?? {};
      todo.sort((one, other) => one - other);
      return { name: tableLabel(schema), ranges, todo, estimatedRows: rows, bytes, connections: 1 };
    });
  }

  /** Sorts the keys by range. Each line is a table's tag and a range, a key, and its fingerprint. */
  private async place(
    keys: LineSet,
    tables: Map<string, SealedTable>,
  ): Promise<{ placed: LineSet; counts: Map<string, number> }> {
    const [placed, counts] = [new LineSet(this.space), new Map<string, number>()];
    let placer: { tag: string; of: KeyPlacer } | undefined;
    for await (const [tag, texts] of lotsOf(keys.drain(), keysPerStatement)) {
      const table = tables.get(tag);
      if (!table) continue;
      if (placer?.tag !== tag) placer = { tag, of: new KeyPlacer(await this.planOf(table.place!)) };
      for (const [nth, { range, fingerprint }] of (await placer.of.place(this.session, texts.map(toKey))).entries()) {
        const head = `${tag} ${range}`;
        counts.set(head, (counts.get(head) ?? 0) + 1);
        placed.add(head + fieldSeparator, [texts[nth], fingerprint].join(fieldSeparator));
      }
      this.keys += texts.length;
      if (placed.isFull) await placed.spill();
    }
    return { placed, counts };
  }

  private async openRange(table: SealedTable, range: number, dirtyKeys: number): Promise<OpenRange> {
    const { run } = this;
    const place = table.place!;
    const plan = await this.planOf(place);
    const parts = await copiedParts(run, place, plan, range);
    if (dirtyKeys > rowsIn(parts) / 2) {
      return { add: () => Promise.resolve(), finish: () => this.readRange(table, plan.ranges, range) };
    }
    const columns = keyColumnsOf(table.schema);
    const [reread, fingerprints] = [this.rereader.open(table.schema, range), new SpillWriter(this.space)];
    const writeOrder = async (added: Part[]): Promise<void> => {
      const order: Order = { dirty: await fingerprints.finish(), added };
      await run.store.put(workKeys.order(run.id, this.attempt, place, range), [toJson(order)]);
    };
    return {
      async add(lines) {
        const fields = lines.map((line) => line.split(fieldSeparator) as [string, string]);
        await reread.read(
          hasOneOf(
            columns,
            fields.map(([key]) => toKey(key)),
          ),
        );
        await fingerprints.write(fields.map(([, fingerprint]) => fingerprint));
      },
      finish: () => {
        const sums = this.ordered.get(place) ?? { ranges: plan.ranges.length, todo: table.patched, rows: 0, bytes: 0 };
        this.ordered.set(place, sums);
        sums.todo.push(range);
        sums.rows += rowsIn(parts);
        sums.bytes += sumOf(parts, 'bytes');
        return reread.finish(true, writeOrder);
      },
    };
  }

  private async readRange(table: SealedTable, ranges: { from?: Key }[], range: number): Promise<void> {
    const reread = this.rereader.open(table.schema, range);
    await reread.read(new TableKey(table.schema).within(boundsOfRange({ ranges }, range)));
    await reread.finish(false, (parts) => void (table.reread[range] = parts));
  }

  private async planOf(place: number): Promise<TablePlan> {
    if (this.last?.place !== place)
      this.last = { place, plan: await readWork(this.run, workKeys.plan(this.run.id, place)) };
    return this.last.plan;
  }
}

import type { Key } from '../../../contract/manifest.ts';
import { valueSeparator } from '../../changes/followed-key.ts';
import { fieldSeparator, LineSet, lotsOf } from '../../changes/line-set.ts';
import type { SpillSpace } from '../../changes/spill.ts';
import type { Session } from '../../mysql/session.ts';
import type { TablePlan } from '../../run/receipts.ts';
import { KeyLocator } from './locate-keys.ts';

/** Far longer lists become scans, and MariaDB rewrites those from 1,000 up. */
const keysPerStatement = 500;
const usualKeyBytes = 128;

export interface DirtyKey {
  key: Key;
  fingerprint: string;
}

export interface DirtyRange<Owner> {
  table: Owner;
  range: number;
  /** How many dirty keys it has. */
  keys: number;
}

const toKey = (text: string): Key => text.split(valueSeparator);

/** The log's dirty keys, sorted by the range that each belongs to. */
export class KeysByRange<Owner> {
  /** Each line is a table's tag and a range, a key, and its fingerprint. */
  private readonly located: LineSet;
  /** By the first field of their lines. */
  private readonly ranges = new Map<string, DirtyRange<Owner>>();

  constructor(
    private readonly session: Session,
    private readonly space: SpillSpace,
    private readonly planOf: (table: Owner) => Promise<TablePlan>,
  ) {
    this.located = new LineSet(space);
  }

  /** Uses the keys up, and counts those that it takes. `tables` has, by their tag, those whose keys count. */
  async add(keys: LineSet, tables: Map<string, Owner>, onKeys: (count: number) => void): Promise<void> {
    let locator: { tag: string; of: KeyLocator } | undefined;
    for await (const [tag, texts] of lotsOf(keys.drain(), keysPerStatement)) {
      const table = tables.get(tag);
      if (!table) continue;
      if (locator?.tag !== tag) locator = { tag, of: new KeyLocator(await this.planOf(table)) };
      for (const [nth, { range, fingerprint }] of (await locator.of.locate(this.session, texts.map(toKey))).entries()) {
        const head = `${tag} ${range}`;
        const dirty = this.ranges.get(head) ?? { table, range, keys: 0 };
        dirty.keys++;
        this.ranges.set(head, dirty);
        this.located.add(head + fieldSeparator, [texts[nth], fingerprint].join(fieldSeparator));
      }
      onKeys(texts.length);
      if (this.located.isFull) await this.located.spill();
    }
  }

  /** Lots that one statement can hold. Those of one range come together, each with the same object for it. */
  async *drain(): AsyncGenerator<[DirtyRange<Owner>, DirtyKey[]], void> {
    const most = Math.min(keysPerStatement, Math.ceil(this.space.budget / usualKeyBytes));
    for await (const [head, lines] of lotsOf(this.located.drain(), most)) {
      const dirty = this.ranges.get(head);
      if (!dirty) throw new RangeError();
      const keys = lines.map((line) => {
        const cut = line.indexOf(fieldSeparator);
        return { key: toKey(line.slice(0, cut)), fingerprint: line.slice(cut + 1) };
      });
      yield [dirty, keys];
    }
  }
}

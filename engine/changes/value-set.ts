import { crc32 } from 'node:zlib';
import type { LinkValue } from './link-values.ts';

/** Neighbouring integers share an entry, with a bit for each, so that a table's serial ids take about a byte apiece. */
const perEntry = 32;
/** What an entry of a Map takes, besides the characters of a string. */
const [numberBytes, stringBytes] = [56, 96];

const slotOf = (value: LinkValue): LinkValue => (typeof value === 'number' ? Math.floor(value / perEntry) : value);
const bitOf = (value: LinkValue): number =>
  typeof value === 'number' ? 1 << (value - perEntry * Math.floor(value / perEntry)) : 1;
const bytesOf = (slot: LinkValue): number => (typeof slot === 'number' ? numberBytes : stringBytes + 2 * slot.length);

function hashOf(slot: LinkValue): number {
  if (typeof slot === 'string') return crc32(slot);
  const mixed = Math.imul(slot ^ (slot / 2 ** 32), 0x9e37_79b1);
  return mixed ^ (mixed >>> 16);
}

/** The values whose hashes have these low bits. */
interface Share {
  mask: number;
  bits: number;
}

/** Those of a set's values that lie in one share of all values. When it outgrows its budget, it gives half its share away. */
export class ValueSet {
  private readonly entries = new Map<LinkValue, number>();
  private bytes = 0;

  private constructor(
    private share: Share,
    private readonly budget: number,
    private readonly later: Share[],
  ) {}

  /** The set that `fill` makes, in as many pieces as memory needs. It is called for each, and adds all values each time. */
  static async *pieces(budget: number, fill: (set: ValueSet) => Promise<void>): AsyncGenerator<ValueSet, void> {
    const shares: Share[] = [{ mask: 0, bits: 0 }];
    for (let share; (share = shares.pop());) {
      const set = new ValueSet(share, budget, shares);
      await fill(set);
      yield set;
    }
  }

  get isEmpty(): boolean {
    return this.entries.size === 0;
  }

  add(value: LinkValue): void {
    const slot = slotOf(value);
    if (!this.covers(slot)) return;
    const bits = this.entries.get(slot);
    this.entries.set(slot, (bits ?? 0) | bitOf(value));
    if (bits === undefined && (this.bytes += bytesOf(slot)) > this.budget && this.entries.size > 1) this.halve();
  }

  has(value: LinkValue): boolean {
    return ((this.entries.get(slotOf(value)) ?? 0) & bitOf(value)) !== 0;
  }

  /** Whether the whole set lacks a value. Only the piece whose share has it says so. */
  lacks(value: LinkValue): boolean {
    return this.covers(slotOf(value)) && !this.has(value);
  }

  private covers(slot: LinkValue): boolean {
    const { mask, bits } = this.share;
    return mask === 0 || (hashOf(slot) & mask) === bits;
  }

  private halve(): void {
    const { mask, bits } = this.share;
    if (mask >= 2 ** 30 - 1) return;
    this.share = { mask: 2 * mask + 1, bits };
    this.later.push({ ...this.share, bits: bits + mask + 1 });
    for (const slot of this.entries.keys()) {
      if (this.covers(slot)) continue;
      this.entries.delete(slot);
      this.bytes -= bytesOf(slot);
    }
  }
}

/** What a line takes besides its characters: its end, its slots in the hash table, and its place while sorting. */
const overhead = 32;
const newline = 0x0a;

/**
 * Distinct lines of ASCII, back to back in one buffer. As strings in a Set they took most of the time of following, much
 * of it in the collector.
 */
export class LineBatch {
  count = 0;
  private text = Buffer.allocUnsafeSlow(2 ** 12);
  private view = new DataView(this.text.buffer);
  /** Where each line starts, and after those where the last ends. Each ends in a newline. */
  private starts = new Int32Array(2 ** 6);
  /** Open addressing, at most half full. A slot is a line's hash and its number plus one. */
  private slots = new Int32Array(4 * this.starts.length);

  get bytes(): number {
    return this.starts[this.count]! + overhead * this.count;
  }

  /** Adds the line that is these two pieces, unless it is there already. */
  add(head: string, rest: string): void {
    const start = this.starts[this.count]!;
    this.reserve(start + head.length + rest.length + 1);
    const { text, view, slots, count } = this;
    let end = start;
    for (let index = 0; index < head.length; index++) text[end++] = head.charCodeAt(index);
    for (let index = 0; index < rest.length; index++) text[end++] = rest.charCodeAt(index);
    // Zeros follow it, so that it can be hashed four bytes at a time.
    view.setInt32(end, newline, true);
    this.starts[count + 1] = ++end;
    let hash = 0;
    for (let at = start; at < end; at += 4) {
      hash = Math.imul(hash ^ view.getInt32(at, true), 0x9e37_79b1);
      hash ^= hash >>> 15;
    }

    const mask = slots.length - 2;
    let slot = hash & mask;
    for (; slots[slot + 1] !== 0; slot = (slot + 2) & mask) {
      if (slots[slot] === hash && this.compare(slots[slot + 1]! - 1, count) === 0) return;
    }
    slots[slot] = hash;
    slots[slot + 1] = ++this.count;
  }

  /** The lines in order, with newlines between them, in chunks of at most this size or of one line. */
  *sorted(chunkBytes: number): Generator<Buffer, void> {
    const { view, starts, count } = this;
    const order = Array.from({ length: count }, (_, line) => line).sort((one, other) => this.compare(one, other));
    const lengthAt = (place: number): number => starts[order[place]! + 1]! - starts[order[place]!]!;
    for (let first = 0, last = 0; first < count; first = last) {
      let size = lengthAt(last++);
      while (last < count && size + lengthAt(last) <= chunkBytes) size += lengthAt(last++);
      const chunk = new DataView(Buffer.allocUnsafeSlow(size + 4).buffer);
      for (let place = first, to = 0; place < last; place++) {
        const [from, length] = [starts[order[place]!]!, lengthAt(place)];
        for (let done = 0; done < length; done += 4) chunk.setInt32(to + done, view.getInt32(from + done, true), true);
        to += length;
      }
      yield Buffer.from(chunk.buffer, 0, size - 1);
    }
  }

  private compare(one: number, other: number): number {
    const { text, view, starts } = this;
    const [first, second] = [starts[one]!, starts[other]!];
    const [firstLength, secondLength] = [starts[one + 1]! - first, starts[other + 1]! - second];
    const shorter = Math.min(firstLength, secondLength) - 1;
    let at = 0;
    while (at + 4 <= shorter && view.getInt32(first + at, true) === view.getInt32(second + at, true)) at += 4;
    while (at < shorter && text[first + at] === text[second + at]) at++;
    return at < shorter ? text[first + at]! - text[second + at]! : firstLength - secondLength;
  }

  /** Makes room for one more line that ends here. */
  private reserve(end: number): void {
    const { text, starts, slots } = this;
    if (end + 4 > text.length) {
      text.copy((this.text = Buffer.allocUnsafeSlow(2 * end + 4)));
      this.view = new DataView(this.text.buffer);
    }
    if (this.count + 1 < starts.length) return;
    (this.starts = new Int32Array(2 * starts.length)).set(starts);
    const grown = (this.slots = new Int32Array(2 * slots.length));
    const mask = grown.length - 2;
    for (let old = 0; old < slots.length; old += 2) {
      if (slots[old + 1] === 0) continue;
      let slot = slots[old]! & mask;
      while (grown[slot + 1] !== 0) slot = (slot + 2) & mask;
      grown[slot] = slots[old]!;
      grown[slot + 1] = slots[old + 1]!;
    }
  }
}

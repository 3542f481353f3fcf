/** A reused buffer in which one page is put together. Callers reserve room before they write. */
export class PageBuffer {
  bytes = Buffer.allocUnsafeSlow(1 << 16);
  size = 0;

  /** Empties it and makes room for a page of up to this size, giving up the room that one huge row took. */
  reset(maxSize: number): void {
    this.size = 0;
    const isHuge = this.bytes.length > 2 ** 24 && maxSize < this.bytes.length / 2;
    if (maxSize > this.bytes.length || isHuge) this.bytes = Buffer.allocUnsafeSlow(maxSize + (maxSize >> 2));
  }

  varint(value: number): void {
    for (; value >= 0x80; value = Math.floor(value / 0x80)) this.bytes[this.size++] = value | 0x80;
    this.bytes[this.size++] = value;
  }

  zigzag(value: number): void {
    this.varint(value < 0 ? -2 * value - 1 : 2 * value);
  }

  /** Packs the values, `width` bits each, lowest bit first. Unused bits of the last byte are zero. */
  pack(values: Uint8Array | Int32Array, count: number, width: number): void {
    const { bytes } = this;
    const view = new DataView(bytes.buffer);
    let { size } = this;
    let pending = 0;
    let bits = 0;
    for (let index = 0; index < count; index++) {
      const value = values[index]!;
      pending |= value << bits;
      bits += width;
      if (bits >= 32) {
        view.setInt32(size, pending, true);
        size += 4;
        bits -= 32;
        pending = bits > 0 ? value >>> (width - bits) : 0;
      }
    }
    for (; bits > 0; bits -= 8, pending >>>= 8) bytes[size++] = pending;
    this.size = size;
  }
}

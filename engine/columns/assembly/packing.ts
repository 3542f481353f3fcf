// DELTA_BINARY_PACKED comes in blocks of 128 differences, each in four miniblocks that may have their own bit widths.
const blockSize: u32 = 128;
const miniblocks: u32 = 4;
const miniblockSize: u32 = 32;

export function packBits(flags: usize, count: u32, out: usize): usize {
  for (let done: u32 = 0; done < count; done += 16) {
    const bits = i8x16.bitmask(i8x16.neg(v128.load(flags + done)));
    store<u16>(out + (done >> 3), bits & ((1 << min<u32>(count - done, 16)) - 1));
  }
  return out + ((count + 7) >> 3);
}

function writeVarint(out: usize, value: u64): usize {
  for (; value >= 0x80; value >>= 7) store<u8>(out++, value | 0x80);
  store<u8>(out, value);
  return out + 1;
}

function writeZigzag(out: usize, value: i64): usize {
  return writeVarint(out, (value << 1) ^ (value >> 63));
}

function valueAt<Type>(values: usize, index: u32): i64 {
  return <i64>load<Type>(values + index * sizeof<Type>());
}

function pack<Type>(values: usize, count: u32, out: usize, maxWidth: u32): usize {
  out = writeVarint(writeVarint(writeVarint(out, blockSize), miniblocks), count);
  out = writeZigzag(out, count > 0 ? valueAt<Type>(values, 0) : 0);
  for (let first: u32 = 1; first < count; first += blockSize) {
    const end = min(first + blockSize, count);
    let least = i64.MAX_VALUE;
    let greatest = i64.MIN_VALUE;
    let overflow: i64 = 0;
    for (let index = first; index < end; index++) {
      const before = valueAt<Type>(values, index - 1);
      const value = valueAt<Type>(values, index);
      const delta = value - before;
      overflow |= (value ^ before) & (value ^ delta);
      least = min(least, delta);
      greatest = max(greatest, delta);
    }
    // The format lets a difference wrap around, but not every reader does.
    const width = <u32>(64 - clz(greatest - least));
    if (width > maxWidth || overflow < 0 || <i64>(<Type>least) != least || <i64>(<Type>greatest) != greatest) return 0;

    out = writeZigzag(out, least);
    for (let index = first; index < first + blockSize; index += miniblockSize)
      store<u8>(out++, index < end ? width : 0);
    const size = ((end - first + miniblockSize - 1) / miniblockSize) * (miniblockSize / 8) * width;
    if (end - first < blockSize) memory.fill(out, 0, size);
    let pending: u64 = 0;
    for (let index = first, bits: u32 = 0, to = out; index < end && width > 0; index++) {
      pending |= (<u64>(valueAt<Type>(values, index) - valueAt<Type>(values, index - 1) - least)) << bits;
      store<u64>(to, pending);
      bits += width;
      to += bits >> 3;
      pending >>= bits & ~7;
      bits &= 7;
    }
    out += size;
  }
  return out;
}

export function packDeltas(values: usize, count: u32, width: u32, out: usize, maxWidth: u32): usize {
  return width == 4 ? pack<i32>(values, count, out, maxWidth) : pack<i64>(values, count, out, maxWidth);
}

/** Where `unpackDeltas` has got to. */
let cursor: usize = 0;

function readVarint(): u64 {
  let value: u64 = 0;
  for (let shift: u64 = 0; shift < 70; shift += 7) {
    const byte: u64 = load<u8>(cursor++);
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) break;
  }
  return value;
}

function readZigzag(): i64 {
  const value = readVarint();
  return (value >> 1) ^ -(<i64>(value & 1));
}

export function unpackDeltas(from: usize, end: usize, count: u32, width: u32, out: usize): usize {
  cursor = from;
  if (readVarint() != blockSize || readVarint() != miniblocks || readVarint() != count) return 0;
  let value = readZigzag();
  store<i64>(out, value);
  for (let done: u32 = 1; done < count;) {
    const least = readZigzag();
    let widths = load<u32>(cursor);
    cursor += miniblocks;
    for (let miniblock: u32 = 0; miniblock < miniblocks && done < count; miniblock++, widths >>= 8) {
      const bits = widths & 0xff;
      const packed = cursor;
      cursor += (miniblockSize / 8) * bits;
      if (bits > 32 || cursor > end) return 0;
      const mask = ((<u64>1) << bits) - 1;
      for (let bit: u32 = 0, last = min(done + miniblockSize, count); done < last; done++, bit += bits) {
        value += least + ((load<u64>(packed + (bit >> 3)) >> (bit & 7)) & mask);
        store<i64>(out + done * width, value);
      }
    }
  }
  return cursor > end ? 0 : cursor;
}

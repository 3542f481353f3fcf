import { copy, nth, setNth, sharedLength } from './bytes';

export function lengthsOf(offsets: usize, count: u32, lengths: usize): void {
  for (let at: usize = 0; at < 4 * count; at += 16) {
    v128.store(lengths + at, i32x4.sub(v128.load(offsets + at, 4), v128.load(offsets + at)));
  }
}

export function splitPrefixes(
  values: usize,
  offsets: usize,
  count: u32,
  prefixes: usize,
  lengths: usize,
  out: usize,
): u32 {
  let size: u32 = 0;
  let beforeLength: u32 = 0;
  for (let index: u32 = 0; index < count; index++) {
    const value = values + nth(offsets, index);
    const length = nth(offsets, index + 1) - nth(offsets, index);
    const shared = inline.always(sharedLength(value - beforeLength, value, min(length, beforeLength)));
    setNth(prefixes, index, shared);
    setNth(lengths, index, length - shared);
    inline.always(copy(out + size, value + shared, length - shared));
    size += length - shared;
    beforeLength = length;
  }
  return size;
}

export function joinValues(
  from: usize,
  end: usize,
  count: u32,
  prefixes: usize,
  lengths: usize,
  offsets: usize,
  out: usize,
  room: u32,
): bool {
  let size: u32 = 0;
  let beforeLength: u32 = 0;
  for (let index: u32 = 0; index < count; index++) {
    const shared = prefixes ? nth(prefixes, index) : 0;
    const rest = nth(lengths, index);
    if (shared > beforeLength || rest > <u32>(end - from) || shared + rest > room - size) return false;
    if (prefixes) {
      inline.always(copy(out + size, out + size - beforeLength, shared));
      inline.always(copy(out + size + shared, from, rest));
    }
    from += rest;
    beforeLength = shared + rest;
    size += beforeLength;
    setNth(offsets, index + 1, size);
  }
  return from == end;
}

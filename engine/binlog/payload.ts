import { Decompress } from 'fzstd';
import { Cursor, headerLength, typeAt } from './events.ts';

const fields = { end: 0, compression: 2 };
const zstd = 0;
/** Small, because log events compress very well. */
const sliceBytes = 4096;

/** A compressed transaction can be far larger than memory, and the native library has no streams. */
function* decompressed(stored: Buffer): Generator<Uint8Array> {
  const ready: Uint8Array[] = [];
  const stream = new Decompress((block) => ready.push(block.slice()));
  for (let at = 0; at < stored.length; at += sliceBytes) {
    stream.push(stored.subarray(at, at + sliceBytes), at + sliceBytes >= stored.length);
    yield* ready.splice(0);
  }
}

/** The events inside a transaction payload, which have no checksums of their own. */
export function* eventsOfPayload(body: Cursor): Generator<[type: number, body: Cursor]> {
  let isCompressed = false;
  for (let field; (field = body.packed()) !== fields.end;) {
    const value = body.take(body.packed());
    if (field === fields.compression) isCompressed = value[0] === zstd;
  }
  const stored = body.data.subarray(body.at, body.end);
  let pending: Uint8Array[] = [];
  let missing = headerLength;
  for (const block of isCompressed ? decompressed(stored) : [stored]) {
    pending.push(block);
    if ((missing -= block.length) > 0) continue;
    const data = Buffer.concat(pending);
    let at = 0;
    for (;;) {
      const size = at + headerLength <= data.length ? data.readUInt32LE(at + 9) : headerLength;
      if (size < headerLength) throw new RangeError();
      if ((missing = at + size - data.length) > 0) break;
      yield [typeAt(data, at), new Cursor(data, at + headerLength, (at += size))];
    }
    pending = [data.subarray(at)];
  }
  if (pending.some((block) => block.length > 0)) throw new RangeError();
}

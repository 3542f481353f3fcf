import { Decoder, Encoder } from '@toondepauw/node-zstd';

// Node 20 has no zstd. This package brings the native library inside its npm packages, so it installs with no compiler
// and no download, and it compressed pages 1.5 to 3 times as fast as the WebAssembly builds.
const encoder = new Encoder(1);
const decoder = new Decoder();

/** Smaller pages stay uncompressed. The library takes 0.1 ms to set up each call, a tenth of the time to copy a small table. */
const leastCompressedBytes = 512;

/** Wraps bytes, uncompressed, in a zstd frame (RFC 8878) that has one segment and one raw block. */
function rawFrame(bytes: Buffer): Buffer {
  const header = Buffer.alloc(12);
  const singleSegmentWithFourByteSize = 0b1010_0000;
  const lastRawBlock = 0b001;
  header.writeUInt32LE(0xfd2fb528, 0);
  header.writeUInt8(singleSegmentWithFourByteSize, 4);
  header.writeUInt32LE(bytes.length, 5);
  header.writeUIntLE((bytes.length << 3) | lastRawBlock, 9, 3);
  return Buffer.concat([header, bytes]);
}

export const compressPage = (page: Buffer): Buffer =>
  page.length < leastCompressedBytes ? rawFrame(page) : encoder.encodeSync(page);

/** Compresses on a background thread. The caller must not change `bytes` until the promise resolves. */
export const compressInBackground = (bytes: Buffer): Promise<Buffer> => encoder.encode(bytes);

export const decompressPage = (stored: Buffer): Buffer => decoder.decodeSync(stored);

import { Encoder } from '@toondepauw/node-zstd';

// Node 20 has no zstd. This package brings the native library inside its npm packages, so it installs with no compiler
// and no download, and it compressed pages 1.5 to 3 times as fast as the WebAssembly builds.
const encoder = new Encoder(1);

export const compressPage = (page: Buffer): Buffer => encoder.encodeSync(page);

import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { openStore } from '../engine/store/destination.ts';

/** Copies a snapshot from S3 into a directory, because DuckDB's own S3 support is a download. */
export async function download(url: string, folder: string): Promise<void> {
  const slash = url.lastIndexOf('/');
  const [store, id] = [await openStore(url.slice(0, slash)), url.slice(slash + 1)];
  for (const { key } of await store.list(id)) {
    const path = join(folder, key.slice(id.length));
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, (await store.get(key))!);
  }
}

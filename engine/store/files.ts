import * as fs from 'node:fs';
import { readlink, realpath } from 'node:fs/promises';
import { dirname, join, relative, sep } from 'node:path';
import { promisify } from 'node:util';
import { sumOf } from '../../contract/sums.ts';

// By descriptor, since with thousands of small files the handles of node:fs/promises cost twice the processor time.
const [open, close, writev] = [promisify(fs.open), promisify(fs.close), promisify(fs.writev)];
const [fsync, writeFile] = [promisify(fs.fsync), promisify(fs.writeFile)];

export const codeOf = (error: unknown): string => (error as NodeJS.ErrnoException).code ?? '';

/** Settles to `fallback` where the promise fails with one of these codes. */
export const unless = <Value, Fallback>(
  codes: string[],
  fallback: Fallback,
  promise: Promise<Value>,
): Promise<Value | Fallback> =>
  promise.catch((error: unknown) => {
    if (codes.includes(codeOf(error))) return fallback;
    throw error;
  });

/** The path with every symbolic link resolved, even if its last folders do not exist yet. */
export async function resolveLinks(path: string): Promise<string> {
  const real = await unless(['ENOENT', 'ENOTDIR'], undefined, realpath(path));
  if (real !== undefined) return real;
  const parent = await resolveLinks(dirname(path));
  const own = join(parent, relative(dirname(path), path));
  const target = await unless(['ENOENT', 'ENOTDIR', 'EINVAL'], undefined, readlink(own));
  return target === undefined ? own : resolveLinks(target.startsWith(sep) ? target : join(parent, target));
}

export async function syncFolder(path: string): Promise<void> {
  const folder = await open(path, 'r');
  await unless(['EINVAL', 'ENOTSUP'], undefined, fsync(folder)).finally(() => close(folder));
}

/** A new file, which stays open so that it can be synced later, together with others. */
export class Draft {
  private constructor(
    readonly path: string,
    private readonly file: number,
  ) {}

  static async open(path: string): Promise<Draft> {
    return new Draft(path, await open(path, 'wx'));
  }

  async write(chunks: Uint8Array[]): Promise<void> {
    const { bytesWritten } = await writev(this.file, chunks);
    // A write that runs out of space part of the way reports success; the rest of it reports why.
    if (bytesWritten < sumOf(chunks, 'length'))
      await writeFile(this.file, Buffer.concat(chunks).subarray(bytesWritten));
  }

  sync(): Promise<void> {
    return fsync(this.file);
  }

  close(): Promise<void> {
    return close(this.file);
  }
}

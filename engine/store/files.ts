import * as fs from 'node:fs';
import { readlink, realpath } from 'node:fs/promises';
import { dirname, join, relative, sep } from 'node:path';
import { promisify } from 'node:util';
import { sumOf } from '../../contract/sums.ts';

// These calls use plain file descriptors. With thousands of small files, the FileHandles of node:fs/promises cost twice
// the CPU time.
const open = promisify(fs.open);
const close = promisify(fs.close);
const writev = promisify(fs.writev);
const fsync = promisify(fs.fsync);
const writeFile = promisify(fs.writeFile);
const read = promisify(fs.read);

export const readFile = promisify(fs.readFile);

export const codeOf = (error: unknown): string => (error as NodeJS.ErrnoException).code ?? '';

/** Awaits a promise, but returns `fallback` if it fails with one of these error codes. */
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

/** Reads a byte range of a file. The result is shorter than `length` if the file ends first. */
export async function readRange(path: string, { start, length }: { start: number; length: number }): Promise<Buffer> {
  const file = await open(path, 'r');
  try {
    const buffer = Buffer.allocUnsafeSlow(length);
    let size = 0;
    for (let last = -1; last !== 0 && size < length; size += last) {
      last = (await read(file, buffer, size, length - size, start + size)).bytesRead;
    }
    return buffer.subarray(0, size);
  } finally {
    await close(file);
  }
}

export async function syncFolder(path: string): Promise<void> {
  const folder = await open(path, 'r');
  await unless(['EINVAL', 'ENOTSUP'], undefined, fsync(folder)).finally(() => close(folder));
}

/** A temporary file that is being written. It stays open so that it can be synced later, together with other drafts. */
export class Draft {
  private constructor(
    readonly path: string,
    private readonly file: number,
  ) {}

  static async open(path: string, isSecret: boolean): Promise<Draft> {
    return new Draft(path, await open(path, 'wx', isSecret ? 0o600 : 0o666));
  }

  async write(chunks: Uint8Array[]): Promise<void> {
    const { bytesWritten } = await writev(this.file, chunks);
    // When the disk fills up, writev reports a short write and no error. Writing the remainder raises the real error.
    if (bytesWritten < sumOf(chunks, 'length')) {
      await writeFile(this.file, Buffer.concat(chunks).subarray(bytesWritten));
    }
  }

  sync(): Promise<void> {
    return fsync(this.file);
  }

  close(): Promise<void> {
    return close(this.file);
  }
}

import { randomUUID } from 'node:crypto';
import { constants } from 'node:fs';
import * as fs from 'node:fs/promises';
import { dirname, join, relative, sep } from 'node:path';
import { permanentError, RangesnapError, transientError, usageError } from '../../contract/errors.ts';
import { printable } from '../../contract/names.ts';
import { sumOf } from '../../contract/sums.ts';
import { waitingFor } from '../../contract/waits.ts';
import type { Store, StoredObject } from './store.ts';

const codeOf = (error: unknown): string => (error as NodeJS.ErrnoException).code ?? '';

/** Settles to `fallback` where the promise fails with one of these codes. */
const unless = <Value, Fallback>(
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
  const real = await unless(['ENOENT', 'ENOTDIR'], undefined, fs.realpath(path));
  if (real !== undefined) return real;
  const parent = await resolveLinks(dirname(path));
  const own = join(parent, relative(dirname(path), path));
  const target = await unless(['ENOENT', 'ENOTDIR', 'EINVAL'], undefined, fs.readlink(own));
  return target === undefined ? own : resolveLinks(target.startsWith(sep) ? target : join(parent, target));
}

async function syncFolder(path: string): Promise<void> {
  const folder = await fs.open(path, 'r');
  await unless(['EINVAL', 'ENOTSUP'], undefined, folder.sync()).finally(() => folder.close());
}

/** A directory on a file system with hard links. A file is synced before it gets its name, so a crash tears nothing. */
export class DirectoryStore implements Store {
  private root?: Promise<string>;

  constructor(
    readonly url: string,
    private readonly signal?: AbortSignal,
  ) {}

  get(key: string, range?: { start: number; length: number }): Promise<Buffer | undefined> {
    return this.at(key, async (path) => {
      const file = await unless(['ENOENT'], undefined, fs.open(path));
      try {
        if (!file || !range) return await file?.readFile();
        const buffer = Buffer.allocUnsafeSlow(range.length);
        let size = 0;
        for (let read = -1; read !== 0 && size < buffer.length; size += read) {
          read = (await file.read(buffer, size, buffer.length - size, range.start + size)).bytesRead;
        }
        return buffer.subarray(0, size);
      } finally {
        await file?.close();
      }
    });
  }

  put(key: string, chunks: Uint8Array[]): Promise<void> {
    return this.write(key, chunks, fs.rename);
  }

  putIfAbsent(key: string, bytes: Uint8Array): Promise<boolean> {
    const link = (from: string, to: string): Promise<boolean> => fs.link(from, to).then(() => true);
    return this.write(key, [bytes], (from, to) => unless(['EEXIST'], false, link(from, to)));
  }

  copy(from: string, to: string): Promise<boolean> {
    return this.at(from, async (source) => {
      if (!(await unless(['ENOENT'], false, fs.stat(source)))) return false;
      await this.create(to, (path) => unless(['EEXIST'], undefined, fs.link(source, path)));
      return true;
    });
  }

  list(folder: string): Promise<StoredObject[]> {
    const walk = async (path: string, key: string): Promise<StoredObject[]> => {
      const entries = await unless(['ENOENT', 'ENOTDIR'], [], fs.readdir(path, { withFileTypes: true }));
      const found = entries.map(async (entry): Promise<StoredObject[]> => {
        const [inner, innerKey] = [join(path, entry.name), `${key}/${entry.name}`];
        if (entry.isDirectory()) return walk(inner, innerKey);
        const stats = await unless(['ENOENT'], undefined, fs.lstat(inner));
        return stats
          ? [{ key: innerKey, bytes: stats.size, writtenAt: stats.mtimeMs, tag: String(stats.mtimeMs) }]
          : [];
      });
      return (await Promise.all(found)).flat();
    };
    return this.at(folder, (path) => walk(path, folder));
  }

  folders(folder: string): Promise<string[]> {
    return this.at(folder, async (path) => {
      const entries = await unless(['ENOENT'], [], fs.readdir(path, { withFileTypes: true }));
      return entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name);
    });
  }

  remove(folder: string): Promise<void> {
    return this.at(folder, (path) => fs.rm(path, { recursive: true, force: true, maxRetries: 3 }));
  }

  async delete(keys: string[]): Promise<void> {
    const folders = new Set<string>();
    for (const key of keys) {
      await this.at(key, (path) => fs.rm(path, { force: true }));
      for (let folder = dirname(key); folder !== '.' && folder !== '_work'; folder = dirname(folder))
        folders.add(folder);
    }
    // Inner ones first. One that stays is synced, so that a crash cannot undo this and keep what follows it.
    for (const folder of [...folders].sort().reverse()) {
      await this.at(folder, (path) =>
        unless(
          ['ENOENT'],
          undefined,
          fs.rmdir(path).catch(() => syncFolder(path)),
        ),
      );
    }
  }

  /** Drafts lie in the run's folder under `_work/`, so that a killed writer leaves nothing in a snapshot. */
  private async write<Result>(
    key: string,
    chunks: Uint8Array[],
    name: (draft: string, path: string) => Promise<Result>,
  ): Promise<Result> {
    const run = key.replace(/^_work\//, '').split('/')[0];
    return this.at(`_work/${run}/${randomUUID()}.draft`, async (draft) => {
      await this.makeFolder(dirname(draft));
      const file = await fs.open(draft, constants.O_WRONLY | constants.O_CREAT | constants.O_EXCL);
      try {
        const { bytesWritten } = await file.writev(chunks);
        // A write that runs out of space part of the way reports success; the rest of it reports why.
        if (bytesWritten < sumOf(chunks, 'length')) {
          await file.writeFile(Buffer.concat(chunks).subarray(bytesWritten));
        }
        await file.datasync();
        return await this.create(key, (path) => name(draft, path));
      } finally {
        await file.close();
        await fs.rm(draft, { force: true });
      }
    });
  }

  private create<Result>(key: string, make: (path: string) => Promise<Result>): Promise<Result> {
    return this.at(key, async (path) => {
      await this.makeFolder(dirname(path));
      const result = await make(path);
      await syncFolder(dirname(path));
      return result;
    });
  }

  private async makeFolder(path: string): Promise<void> {
    const first = await fs.mkdir(path, { recursive: true });
    for (let made = path; first && made.length >= first.length; made = dirname(made)) await syncFolder(dirname(made));
  }

  /** Runs an operation on a key's path, which no symbolic link may lead elsewhere, and classes its errors. */
  private async at<Result>(key: string, operate: (path: string) => Promise<Result>): Promise<Result> {
    try {
      const wait = <Value>(call: Promise<Value>): Promise<Value> =>
        waitingFor(this.signal, { what: `the directory ${printable(this.url)}` }, call);
      const path = join(await wait((this.root ??= resolveLinks(this.url))), key);
      if (key.split('/').includes('..') || (await wait(resolveLinks(path))) !== path) {
        throw usageError(`${printable(join(this.url, key))} leads elsewhere through a symbolic link. Remove the link.`);
      }
      return await wait(operate(path));
    } catch (error) {
      throw error instanceof RangesnapError || !codeOf(error) ? error : this.describe(codeOf(error));
    }
  }

  private describe(code: string): RangesnapError {
    const directory = `The directory ${printable(this.url)}`;
    if (/^(ENOSPC|EDQUOT|EFBIG)$/.test(code)) return permanentError(`${directory} is full (${code}). Free some space.`);
    if (/^(EACCES|EPERM|EROFS|ENOTDIR|EEXIST|ELOOP|ENAMETOOLONG|ENOTSUP|EXDEV)$/.test(code)) {
      return usageError(`${directory} cannot be used (${code}). It must be writable, and allow hard links.`);
    }
    return transientError(`${directory} failed with ${code}.`);
  }
}

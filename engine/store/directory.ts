import { createHash, randomUUID } from 'node:crypto';
import * as fs from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { permanentError, RangesnapError, transientError, usageError } from '../../contract/errors.ts';
import { idInText, printable } from '../../contract/names.ts';
import { waitingFor } from '../../contract/waits.ts';
import { codeOf, Draft, resolveLinks, syncFolder, unless } from './files.ts';
import type { Copy, NewObject, Store, StoredObject } from './store.ts';

/** How many files are open, and then synced, together. One commit of the file system's journal serves them all. */
const filesAtOnce = 128;

/** For the drafts of what belongs to no one run. */
const sharedDrafts = '_work/drafts';

/** Unlike `Promise.all`, it leaves nothing running when it fails. */
async function all<Item, Result>(items: Item[], use: (item: Item) => Promise<Result>): Promise<Result[]> {
  const outcomes = await Promise.allSettled(items.map(use));
  return outcomes.map((outcome) => {
    if (outcome.status === 'rejected') throw outcome.reason;
    return outcome.value;
  });
}

async function inLots<Item, Result>(items: Item[], use: (lot: Item[]) => Promise<Result[]>): Promise<Result[]> {
  const results: Result[] = [];
  for (let first = 0; first < items.length; first += filesAtOnce) {
    results.push(...(await use(items.slice(first, first + filesAtOnce))));
  }
  return results;
}

/** Returns the folders that got a new one. */
async function makeFolder(path: string): Promise<string[]> {
  const [first, parents] = [await fs.mkdir(path, { recursive: true }), new Array<string>()];
  for (let made = path; first && made.length >= first.length; made = dirname(made)) parents.push(dirname(made));
  return parents;
}

/** False if it was there already. */
const isMade = (making: Promise<unknown>): Promise<boolean> =>
  unless(
    ['EEXIST'],
    false,
    making.then(() => true),
  );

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

  async put(key: string, chunks: Uint8Array[]): Promise<void> {
    await this.putAll([{ key, chunks }]);
  }

  async putIfAbsent(key: string, bytes: Uint8Array): Promise<boolean> {
    return (await this.putAllIfAbsent([{ key, chunks: [bytes] }])).every(Boolean);
  }

  async copy(from: string, to: string): Promise<boolean> {
    return (await this.copyAll([{ from, to }])).every(Boolean);
  }

  /**
   * A file system has no conditional rename, but a rename fails once its source is gone. So each caller writes its draft,
   * removes those of the others, and only then looks at the number.
   */
  async raise(key: string, number: number): Promise<boolean> {
    const prefix = createHash('sha256').update(key).digest('hex');
    for (let tried = 0; tried < 100; tried++) {
      const own = `${sharedDrafts}/${prefix}-${randomUUID()}`;
      await this.put(own, [Buffer.from(String(number))]);
      await this.at(sharedDrafts, async (folder) => {
        const others = (await fs.readdir(folder)).filter((name) => name.startsWith(prefix) && !own.endsWith(name));
        await all(others, (name) => fs.rm(join(folder, name), { force: true }));
      });
      const isHigher = Number((await this.get(key))?.toString()) > number;
      const [isDone] = await this.create([{ key }], (_, path) =>
        this.at(own, (draft) => {
          const ending = isHigher ? fs.rm(draft, { force: true }) : fs.rename(draft, path);
          return unless(
            ['ENOENT'],
            false,
            ending.then(() => true),
          );
        }),
      );
      if (isDone) return !isHigher;
      await sleep(20 * Math.random());
    }
    throw transientError(`Something keeps rewriting ${printable(join(this.url, key))}.`);
  }

  putAll(objects: NewObject[]): Promise<undefined[]> {
    return inLots(objects, (lot) => this.write(lot, (draft, path) => fs.rename(draft, path).then(() => undefined)));
  }

  putAllIfAbsent(objects: NewObject[]): Promise<boolean[]> {
    return inLots(objects, (lot) =>
      this.write(lot, (draft, path, key) =>
        this.linkIfAbsent(draft, key, path).finally(() => unless(['ENOENT'], 0, fs.unlink(draft))),
      ),
    );
  }

  copyAll(copies: Copy[]): Promise<(object | undefined)[]> {
    return inLots(copies, async (lot) => {
      const sources = await all(lot, async ({ from, to }) => ({
        key: to,
        source: await this.at(from, (path) =>
          unless(
            ['ENOENT'],
            undefined,
            fs.access(path).then(() => path),
          ),
        ),
      }));
      const found = sources.flatMap(({ key, source }) => (source ? { key, source } : []));
      await this.create(found, ({ source, key }, path) => this.linkIfAbsent(source, key, path));
      return sources.map(({ source }) => (source ? {} : undefined));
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

  private async linkIfAbsent(from: string, key: string, path: string): Promise<boolean> {
    const isNew = await isMade(fs.link(from, path));
    if (!isNew) await this.assertNoLink(key);
    return isNew;
  }

  private assertNoLink(key: string): Promise<void> {
    return this.at(key, () => Promise.resolve());
  }

  /** Drafts lie in the run's folder under `_work/`, so that a killed writer leaves nothing in a snapshot. */
  private write<Result>(
    objects: NewObject[],
    name: (draft: string, path: string, key: string) => Promise<Result>,
  ): Promise<Result[]> {
    const key = objects[0]?.key ?? '';
    const run = /^_work\/([^/]+)\//.exec(key)?.[1] ?? idInText.exec(key)?.[0];
    return this.at(run ? `_work/${run}` : sharedDrafts, async (folder) => {
      const drafts: Draft[] = [];
      try {
        await all(await makeFolder(folder), syncFolder);
        const written = await all(objects, async ({ key, chunks }) => {
          const draft = await Draft.open(join(folder, `${randomUUID()}.draft`));
          drafts.push(draft);
          await draft.write(chunks);
          return { key, draft };
        });
        await all(drafts, (draft) => draft.sync());
        return await this.create(written, ({ draft, key }, path) => name(draft.path, path, key));
      } catch (error) {
        await all(drafts, ({ path }) => fs.rm(path, { force: true }));
        throw error;
      } finally {
        await all(drafts, (draft) => draft.close());
      }
    });
  }

  /** Gives files their names, and then syncs each folder that this has changed. No call of `make` may follow a link. */
  private create<Item extends { key: string }, Result>(
    items: Item[],
    make: (item: Item, path: string) => Promise<Result>,
  ): Promise<Result[]> {
    return this.at('', async (root) => {
      const changed = new Set<string>();
      const folders = new Map<string, Promise<void>>();
      const ready = (key: string): Promise<void> => {
        const readying = folders.get(key) ?? prepare(key);
        folders.set(key, readying);
        return readying;
      };
      const prepare = async (key: string): Promise<void> => {
        const path = join(root, key);
        if (key === '.') return (await makeFolder(path)).forEach((parent) => changed.add(parent));
        await ready(dirname(key));
        const isNew = await isMade(fs.mkdir(path));
        if (!isNew) await this.assertNoLink(key);
        // A lot that was cut short may have left many folders unsynced.
        if (isNew || items.length > 1) changed.add(dirname(path));
      };
      const results = await all(items, async (item) => {
        if (item.key.split('/').includes('..')) throw this.leadsElsewhere(item.key);
        await ready(dirname(item.key));
        changed.add(join(root, dirname(item.key)));
        return make(item, join(root, item.key));
      });
      await all([...changed], syncFolder);
      return results;
    });
  }

  /** Runs an operation on a key's path, which no symbolic link may lead elsewhere, and classes its errors. */
  private async at<Result>(key: string, operate: (path: string) => Promise<Result>): Promise<Result> {
    try {
      const wait = <Value>(call: Promise<Value>): Promise<Value> =>
        waitingFor(this.signal, { what: `the directory ${printable(this.url)}` }, call);
      const path = join(await wait((this.root ??= resolveLinks(this.url))), key);
      if (key.split('/').includes('..') || (await wait(resolveLinks(path))) !== path) throw this.leadsElsewhere(key);
      return await wait(operate(path));
    } catch (error) {
      throw error instanceof RangesnapError || !codeOf(error) ? error : this.describe(codeOf(error));
    }
  }

  private leadsElsewhere(key: string): RangesnapError {
    return usageError(`${printable(join(this.url, key))} leads elsewhere through a symbolic link. Remove the link.`);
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

import { createHash, randomUUID } from 'node:crypto';
import type { Dirent } from 'node:fs';
import * as fs from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { permanentError, RangesnapError, transientError, usageError } from '../../contract/errors.ts';
import { idInText, printable } from '../../contract/names.ts';
import { waitingFor } from '../../contract/waits.ts';
import { codeOf, Draft, readFile, readRange, resolveLinks, syncFolder, unless } from './files.ts';
import { secretSuffix, type Copy, type NewObject, type Raised, type Store, type StoredObject } from './store.ts';

/**
 * How many files are written and then synced as one group. A single commit of the file system's journal serves the
 * group.
 */
const filesAtOnce = 128;

/** The folder for drafts (temporary files that are not yet renamed into place) that belong to no particular run. */
const sharedDrafts = '_work/drafts';

/**
 * Maps over the items concurrently. Unlike `Promise.all`, it waits for every call to end before it throws a failure.
 */
async function mapSettled<Item, Result>(items: Item[], use: (item: Item) => Promise<Result>): Promise<Result[]> {
  const outcomes = await Promise.allSettled(items.map(use));
  return outcomes.map((outcome) => {
    if (outcome.status === 'rejected') throw outcome.reason;
    return outcome.value;
  });
}

async function inGroups<Item, Result>(items: Item[], use: (group: Item[]) => Promise<Result[]>): Promise<Result[]> {
  const results: Result[] = [];
  for (let first = 0; first < items.length; first += filesAtOnce) {
    results.push(...(await use(items.slice(first, first + filesAtOnce))));
  }
  return results;
}

/**
 * Creates a folder and any missing ancestors. Returns the parent of each folder that it created, for the caller to
 * sync.
 */
async function makeFolder(path: string): Promise<string[]> {
  const first = await fs.mkdir(path, { recursive: true });
  const parents = new Array<string>();
  for (let made = path; first && made.length >= first.length; made = dirname(made)) parents.push(dirname(made));
  return parents;
}

/** Awaits the creation of a link or folder. Returns false if the name already existed. */
const wasCreated = (making: Promise<unknown>): Promise<boolean> =>
  unless(
    ['EEXIST'],
    false,
    making.then(() => true),
  );

/**
 * A Store in a directory, whose file system must support hard links. Each file is written as a temporary draft and
 * synced before it gets its final name, so a crash never leaves a partial object.
 */
export class DirectoryStore implements Store {
  private root?: Promise<string>;

  constructor(
    readonly url: string,
    private readonly signal?: AbortSignal,
  ) {}

  get(key: string, range?: { start: number; length: number }): Promise<Buffer | undefined> {
    return this.withPath(key, (path) => unless(['ENOENT'], undefined, range ? readRange(path, range) : readFile(path)));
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
   * A file system has no compare-and-swap, but a rename fails if its source file is gone. So each caller writes its
   * draft, deletes the drafts of all other callers, and only then reads the current number. A caller whose draft was
   * deleted starts again, and so cannot overwrite a newer number.
   */
  async raise(key: string, number: number): Promise<Raised> {
    const prefix = createHash('sha256').update(key).digest('hex');
    for (let tried = 0; tried < 100; tried++) {
      const own = `${sharedDrafts}/${prefix}-${randomUUID()}`;
      await this.put(own, [Buffer.from(String(number))]);
      await this.withPath(sharedDrafts, async (folder) => {
        const others = (await fs.readdir(folder)).filter((name) => name.startsWith(prefix) && !own.endsWith(name));
        await mapSettled(others, (name) => fs.rm(join(folder, name), { force: true }));
      });
      const held = await this.get(key);
      const isHigher = Number(held?.toString()) > number;
      const [isDone] = await this.create([{ key }], (_, path) =>
        this.withPath(own, (draft) => {
          const ending = isHigher ? fs.rm(draft, { force: true }) : fs.rename(draft, path);
          return unless(
            ['ENOENT'],
            false,
            ending.then(() => true),
          );
        }),
      );
      if (isDone && isHigher) return 'greater';
      if (isDone) return held ? 'raised' : 'created';
      await sleep(20 * Math.random());
    }
    throw transientError(
      `Cannot update ${printable(join(this.url, key))}, because another process keeps rewriting it. Try again.`,
    );
  }

  putAll(objects: NewObject[]): Promise<undefined[]> {
    return inGroups(objects, (group) =>
      this.write(group, (draft, path) => fs.rename(draft, path).then(() => undefined)),
    );
  }

  putAllIfAbsent(objects: NewObject[]): Promise<boolean[]> {
    return inGroups(objects, (group) =>
      this.write(group, (draft, path, key) =>
        this.linkIfAbsent(draft, key, path).finally(() => unless(['ENOENT'], 0, fs.unlink(draft))),
      ),
    );
  }

  copyAll(copies: Copy[]): Promise<(object | undefined)[]> {
    return inGroups(copies, async (group) => {
      const sources = await mapSettled(group, async ({ from, to }) => ({
        key: to,
        source: await this.withPath(from, (path) =>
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

  size(key: string): Promise<number | undefined> {
    return this.withPath(key, async (path) => (await unless(['ENOENT', 'ENOTDIR'], undefined, fs.stat(path)))?.size);
  }

  list(folder: string, prefix = ''): Promise<StoredObject[]> {
    const walk = async (path: string, key: string): Promise<StoredObject[]> => {
      const entries = await unless(['ENOENT', 'ENOTDIR'], [], fs.readdir(path, { withFileTypes: true }));
      const wanted = key === folder ? entries.filter(({ name }) => name.startsWith(prefix)) : entries;
      const describe = async (entry: Dirent): Promise<StoredObject[]> => {
        const inner = join(path, entry.name);
        const innerKey = `${key}/${entry.name}`;
        if (entry.isDirectory()) return walk(inner, innerKey);
        const stats = await unless(['ENOENT'], undefined, fs.lstat(inner));
        return stats
          ? [{ key: innerKey, bytes: stats.size, writtenAt: stats.mtimeMs, tag: String(stats.mtimeMs) }]
          : [];
      };
      // Visiting thousands of entries at once would take more memory than the listing does.
      return (await pMap(wanted, describe, { concurrency: filesAtOnce })).flat();
    };
    return this.withPath(folder, (path) => walk(path, folder));
  }

  folders(folder: string): Promise<string[]> {
    return this.withPath(folder, async (path) => {
      const entries = await unless(['ENOENT'], [], fs.readdir(path, { withFileTypes: true }));
      return entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name);
    });
  }

  remove(folder: string): Promise<void> {
    return this.withPath(folder, (path) => fs.rm(path, { recursive: true, force: true, maxRetries: 3 }));
  }

  async delete(keys: string[]): Promise<void> {
    const folders = new Set<string>();
    for (const key of keys) {
      await this.withPath(key, (path) => fs.rm(path, { force: true }));
      for (let folder = dirname(key); folder !== '.' && folder !== '_work'; folder = dirname(folder)) {
        folders.add(folder);
      }
    }
    // Remove the emptied folders, deepest first. A folder that is not empty is synced instead, so that a crash cannot
    // undo these deletes while keeping later writes.
    for (const folder of [...folders].sort().reverse()) {
      await this.withPath(folder, (path) =>
        unless(
          ['ENOENT'],
          undefined,
          fs.rmdir(path).catch(() => syncFolder(path)),
        ),
      );
    }
  }

  private async linkIfAbsent(from: string, key: string, path: string): Promise<boolean> {
    const isNew = await wasCreated(fs.link(from, path));
    if (!isNew) await this.assertNoLink(key);
    return isNew;
  }

  private assertNoLink(key: string): Promise<void> {
    return this.withPath(key, () => Promise.resolve());
  }

  /**
   * Writes and syncs a draft for each object, and then calls `name` to move each draft into place. Drafts are kept in
   * the run's folder under `_work/`, so that a killed writer leaves no stray file in a snapshot.
   */
  private write<Result>(
    objects: NewObject[],
    name: (draft: string, path: string, key: string) => Promise<Result>,
  ): Promise<Result[]> {
    const key = objects[0]?.key ?? '';
    const run = /^_work\/([^/]+)\//.exec(key)?.[1] ?? idInText.exec(key)?.[0];
    return this.withPath(run ? `_work/${run}` : sharedDrafts, async (folder) => {
      const drafts: Draft[] = [];
      try {
        await mapSettled(await makeFolder(folder), syncFolder);
        const written = await mapSettled(objects, async ({ key, chunks }) => {
          const draft = await Draft.open(join(folder, `${randomUUID()}.draft`), key.endsWith(secretSuffix));
          drafts.push(draft);
          await draft.write(chunks);
          return { key, draft };
        });
        await mapSettled(drafts, (draft) => draft.sync());
        return await this.create(written, ({ draft, key }, path) => name(draft.path, path, key));
      } catch (error) {
        await mapSettled(drafts, ({ path }) => fs.rm(path, { force: true }));
        throw error;
      } finally {
        await mapSettled(drafts, (draft) => draft.close());
      }
    });
  }

  /**
   * Creates each item's parent folders, calls `make` to create its file, and then syncs every folder that changed.
   * `make` must not follow a symbolic link at the file's path.
   */
  private create<Item extends { key: string }, Result>(
    items: Item[],
    make: (item: Item, path: string) => Promise<Result>,
  ): Promise<Result[]> {
    return this.withPath('', async (root) => {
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
        const isNew = await wasCreated(fs.mkdir(path));
        if (!isNew) await this.assertNoLink(key);
        // An earlier group that was interrupted may have created this folder without syncing its parent.
        if (isNew || items.length > 1) changed.add(dirname(path));
      };
      const results = await mapSettled(items, async (item) => {
        if (item.key.split('/').includes('..')) throw this.leadsElsewhere(item.key);
        await ready(dirname(item.key));
        changed.add(join(root, dirname(item.key)));
        return make(item, join(root, item.key));
      });
      await mapSettled([...changed], syncFolder);
      return results;
    });
  }

  /**
   * Runs an operation on a key's path. Refuses a path that a symbolic link redirects, and translates file system
   * errors.
   */
  private async withPath<Result>(key: string, operate: (path: string) => Promise<Result>): Promise<Result> {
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
    return transientError(`${directory} failed with ${code}. Check the disk or mount that holds it.`);
  }
}

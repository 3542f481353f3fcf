import { permanentError, transientError, verificationError } from '../../contract/errors.ts';
import { commit, type Commit } from '../../contract/mirror-format.ts';
import { parseJson, whatIsWrong } from '../store/receipts.ts';
import type { Store } from '../store/store.ts';
import { mirrorKeys } from './layout.ts';

// A mirror is whatever its commit with the greatest number says: its head.

const keyOf = (number: number): string => `${mirrorKeys.commits}/${number}`;
const tries = 100;
/** So that a listing which a commit overtakes still has one. */
const commitsKept = 4;

/** The greatest first. */
async function listCommits(store: Store): Promise<number[]> {
  const names = (await store.list(mirrorKeys.commits)).map(({ key }) => key.slice(mirrorKeys.commits.length + 1));
  return names
    .filter((name) => /^[1-9]\d{0,14}$/.test(name))
    .map(Number)
    .sort((one, other) => other - one);
}

async function readCommit(store: Store, number: number): Promise<Commit | undefined> {
  const bytes = await store.get(keyOf(number));
  if (!bytes) return undefined;
  const json = parseJson(bytes) as { formatVersion?: unknown } | undefined;
  if (Number(json?.formatVersion) > commit.shape.formatVersion.value) {
    throw permanentError(`The mirror ${store.url} has a newer format. Upgrade rangesnap to use it.`);
  }
  const parsed = commit.safeParse(json);
  if (parsed.data?.number === number) return parsed.data;
  const problem = parsed.error ? whatIsWrong(parsed.error) : 'it has another number';
  throw verificationError(
    `The commit ${store.url}/${keyOf(number)} is damaged: ${problem}. ` +
      'Put back a copy of it, or begin a new mirror. A snapshot that is named by its id can still be restored.',
  );
}

const busy = ({ url }: Store): Error => transientError(`Others keep committing to the mirror ${url}.`);

/** Undefined if the destination is no mirror. `known` spares the reading of that commit. */
export async function readHead(store: Store, known?: Commit): Promise<Commit | undefined> {
  for (let tried = 0; tried < tries; tried++) {
    const [number] = await listCommits(store);
    if (number === undefined) return undefined;
    const head = number === known?.number ? known : await readCommit(store, number);
    if (head) return head;
  }
  throw busy(store);
}

/** What a mirror is before its first commit. */
export const blankCommit = ({ url }: Store): Commit => ({
  ...{ formatVersion: 2, number: 0, location: url, sequence: 0 },
  ...{ snapshots: [], abandoned: [], tables: [], trash: [] },
});

/** The sequence of the oldest snapshot that is kept. */
export const oldestKept = ({ sequence, snapshots }: Commit): number => sequence - snapshots.length + 1;

/** The runs that have committed, and whose snapshots are kept or not yet deleted. */
export const committedIn = ({ snapshots, trash }: Commit): Set<string> =>
  new Set([...snapshots, ...trash.flatMap((one) => one.snapshots)]);

/**
 * Commits what `make` makes of the head, until it finds nothing left to do there, and returns that head. Writing a number
 * proves nothing by itself, since old commits are deleted: it counts only if no greater one is listed afterwards.
 */
export async function commitOnto(store: Store, make: (head: Commit) => Promise<Commit | undefined>): Promise<Commit> {
  let head = (await readHead(store)) ?? blankCommit(store);
  for (let tried = 0; tried < tries; tried++) {
    const next = await make(head);
    if (!next) return head;
    const isWritten = await store.putIfAbsent(keyOf(next.number), Buffer.from(JSON.stringify(next)));
    head = (await readHead(store, isWritten ? next : undefined)) ?? head;
    if (head === next) return head;
  }
  throw busy(store);
}

/** The keys of the commits that a head has made needless, since an earlier one. */
export const spentCommits = (since: number, { number }: Commit): string[] =>
  Array.from({ length: Math.min(1000, number - since) }, (_, nth) => number - commitsKept - nth)
    .filter((spent) => spent > 0)
    .map(keyOf);

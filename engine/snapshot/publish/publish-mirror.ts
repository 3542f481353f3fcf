import { permanentError } from '../../../contract/errors.ts';
import type { RunRef } from '../../../contract/jobs.ts';
import { hasKeepRule, keepRulesOf } from '../../../contract/keep-rules.ts';
import type { Manifest } from '../../../contract/manifest.ts';
import type { Commit } from '../../../contract/mirror-format.ts';
import { storedSelection } from '../../../contract/selection.ts';
import { ageOf } from '../../../contract/settings.ts';
import { readCommitProgress } from '../../repository/commit-progress.ts';
import { blankCommit, commitOnto, readHead } from '../../repository/commits.ts';
import { unlessDamaged } from '../../repository/damage.ts';
import { CommitFinisher } from '../../repository/finish-commit.ts';
import { committedIn, isKept, newestId } from '../../repository/kept-snapshots.ts';
import { removeLostRuns, sequenceOfLastRun } from '../../repository/lost-runs.ts';
import { writeMirrorManifest } from '../../repository/manifest-checkpoint.ts';
import { MirrorTables } from '../../repository/mirror-tables.ts';
import { nextCommit, type Addition } from '../../repository/next-commit.ts';
import { prunedError } from '../../repository/pruned-runs.ts';
import { readManifest } from '../../repository/read-manifest.ts';
import { receipts } from '../../run/receipts.ts';
import { inRun, type Run, type Scope } from '../../run/run.ts';
import { needReceipt } from '../../store/receipts.ts';
import type { Store } from '../../store/store.ts';
import { readStoredSeal } from '../seal/sealed.ts';
import { manifestOf } from './manifest.ts';

/**
 * Writes the manifest, and then the commit that names it, unless another snapshot has taken this run's sequence number.
 * Returns the head.
 */
export async function commitRun(
  run: Run,
  mirror: MirrorTables,
  kind: Pick<Addition, 'isQuick' | 'catchesUp'> = {},
): Promise<Commit> {
  const { id, store, start } = run;
  const [verified, sealed] = await Promise.all([needReceipt(store, receipts.verified(id)), readStoredSeal(run)]);
  const { pointers = [], unused = [] } = verified.mirror ?? {};
  await store.delete(unused);
  return commitOnto(store, async (head) => {
    const newest = newestId(head);
    if (head.sequence + 1 !== start.mirror?.sequence || (newest && id <= newest)) return undefined;
    if (head.abandoned.includes(id)) throw prunedError(id);
    const previous = newest === undefined ? undefined : await unlessDamaged(readManifest(store, newest));
    await writeMirrorManifest(store, manifestOf(run, verified, { ...sealed, sealed }), previous);
    const { catalog, grace, every } = start.input;
    const added = {
      ...kind,
      id,
      instant: sealed.instant,
      selection: storedSelection.parse(start.input),
      catalog,
      graceMs: grace === undefined ? undefined : ageOf(grace),
      isLive: every !== undefined,
      rules: keepRulesOf(start.input),
    };
    // Materialized views find their stale partitions by comparing with the previous snapshot. So if there are views,
    // nothing expires now, and the workflow prunes after it has refreshed them. A live mirror prunes at its own pace.
    const expiresNow = hasKeepRule(start.input) && !start.mirror.hasViews && !added.isLive && !kind.catchesUp;
    return nextCommit(mirror, head, { pointers, added, retention: expiresNow ? start.input : undefined });
  });
}

/** Commits a verified run to its mirror, unless that is done, and then does all that follows a commit. */
export async function publishMirror(store: Store, ref: RunRef, scope: Scope): Promise<Manifest> {
  const mirror = new MirrorTables(store);
  const committed = await inRun(ref, scope, (run) => commitRun(run, mirror));
  const head = committed ?? (await readHead(store)) ?? blankCommit(store);
  const id = head.caughtUp?.find(({ run }) => run === ref.id)?.id ?? ref.id;
  const manifest = isKept(head, id) ? await readManifest(store, id) : undefined;
  if (!manifest) {
    if (head.abandoned.includes(id)) throw prunedError(id);
    const isOver = sequenceOfLastRun(head) >= (ref.sequence ?? Infinity);
    if (committed && !isOver) throw permanentError({ code: 'behindLiveMirror', url: store.url });
    await removeLostRuns(mirror, head, isOver && !committedIn(head).has(ref.id) ? [ref.id] : []);
    throw permanentError({ code: 'overtaken', url: store.url });
  }
  try {
    const finisher = new CommitFinisher(mirror, head, await readCommitProgress(store, head), scope.signal);
    // A live mirror tells its catalog by itself, so that a catalog which is down fails none of its runs.
    await (manifest.input.every ? finisher.updateTableFolders() : finisher.all());
  } finally {
    await removeLostRuns(mirror, head);
  }
  return manifest;
}

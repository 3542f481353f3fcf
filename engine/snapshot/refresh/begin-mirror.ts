import { permanentError } from '../../../contract/errors.ts';
import type { MirrorInput } from '../../../contract/input.ts';
import type { Manifest } from '../../../contract/manifest.ts';
import type { Commit } from '../../../contract/mirror-format.ts';
import { printable } from '../../../contract/names.ts';
import { findCatalog } from '../../iceberg/find-catalog.ts';
import { oldestKept, readHead } from '../../repository/commits.ts';
import { unlessDamaged } from '../../repository/damage.ts';
import { readRoot, snapshotUrl } from '../../repository/find-snapshot.ts';
import { tablePath } from '../../repository/layout.ts';
import { MirrorTables, nameTaken } from '../../repository/mirror-tables.ts';
import { openMirror } from '../../repository/open-mirror.ts';
import { readManifest } from '../../repository/read-manifest.ts';
import { Settler } from '../../repository/settle.ts';
import { readSettled } from '../../repository/settled.ts';
import type { Start, Survey } from '../../run/receipts.ts';
import type { Scope } from '../../run/run.ts';
import type { Store } from '../../store/store.ts';
import { beginRun, surveySource } from '../inspect/begin-run.ts';
import { hidingNotes } from './inherited-exclusions.ts';
import { inherit, matcher, surveyRefresh } from './survey-refresh.ts';

export interface FoundMirror {
  head: Commit;
  /** Its newest snapshot. Unset if it has none, or that one's manifest is lost. */
  base?: Manifest;
}

export async function findMirror(store: Store, root: { ids: string[]; head?: Commit }): Promise<FoundMirror> {
  const head = await openMirror(store, root);
  const newest = head.snapshots.at(-1);
  const base = newest ? await unlessDamaged(readManifest(store, newest)) : undefined;
  const hasMoved = newest && !base && (await readHead(store, head)) !== head;
  return hasMoved ? findMirror(store, await readRoot(store)) : { head, base };
}

export const lostManifest = (store: Store, id: string): Error =>
  permanentError({
    code: 'mirrorDamaged',
    problem: `The manifest of ${snapshotUrl(store, id)} is missing or damaged.`,
  });

/** Begins a mirror's next run, or returns its newest snapshot if that will do. */
export async function beginMirror(
  store: Store,
  id: string,
  { head, base }: FoundMirror,
  given: MirrorInput,
  scope: Scope,
): Promise<Start | Manifest> {
  const input = { ...given, mirror: true as const };
  const newest = head.snapshots.at(-1);
  // A workflow that is reset or retried has its old id, which files of its expired snapshot may still bear.
  if (newest && id <= newest) throw permanentError({ code: 'overtaken', url: store.url });
  if (input.catalog) findCatalog(input.catalog);
  if (newest && !base && !input.full) throw lostManifest(store, newest);
  if (newest)
    await new Settler(new MirrorTables(store), head, await readSettled(store, head), scope.signal).tablesAlone();

  const begin = ({ start, ...survey }: Survey): Promise<Start> => {
    const after = head.instant;
    const mirror = { sequence: head.sequence + 1, oldest: oldestKept(head), origin: head.origin ?? id, after };
    const isLeft = head.catalog !== undefined && head.catalog !== input.catalog;
    const left = `The catalog ${head.catalog} is no longer kept up. Drop the mirror's tables from it, or they grow stale.`;
    const unkept =
      (base && inherit(base).views)?.filter(({ name }) => !input.views?.some((view) => view.name === name)) ?? [];
    const stale = unkept.map(({ name }) => `The view ${printable(name)} is no longer kept fresh by the mirror's runs.`);
    const notes = [...start.notes, ...(isLeft ? [left] : []), ...stale];
    const views = new Set(head.tables.filter(({ isView }) => isView).map(tablePath));
    for (const { schema } of survey.tables) if (views.has(tablePath(schema))) throw nameTaken(schema);
    const tips = head.tables.filter(({ isView }) => !isView);
    return beginRun(store, id, { ...survey, start: { ...start, origin: undefined, mirror, notes }, tips });
  };
  if (base && !input.full) {
    const survey = await surveyRefresh(store, id, base, input, scope);
    return survey ? begin(survey) : base;
  }
  const survey = await surveySource(store, input, scope);
  // So that a mistyped pattern shows on the first run, and not on the second.
  for (const field of ['ignoreChanges', 'keepStale'] as const) matcher(field, survey, base);
  const notes = [...(base ? hidingNotes(base.id, input, inherit(base)) : []), ...survey.start.notes];
  return begin({ ...survey, start: { ...survey.start, notes } });
}

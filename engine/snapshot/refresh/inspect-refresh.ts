import { mirrorInput, parseInput, refreshInput } from '../../../contract/input.ts';
import type { Inspected, SnapshotInspection } from '../../../contract/jobs.ts';
import { readRoot } from '../../repository/find-snapshot.ts';
import { findBase } from '../../repository/lineage.ts';
import type { Scope } from '../../run/run.ts';
import { beginRun } from '../inspect/begin-run.ts';
import { enter } from '../inspect/inspect.ts';
import { beginMirror, findMirror, lostManifest } from './begin-mirror.ts';
import { additiveFields } from './inherited-exclusions.ts';
import { inputOfRefresh, surveyRefresh } from './survey-refresh.ts';

export function inspectRefresh(raw: unknown, newId: string, scope: Scope): Promise<Inspected<SnapshotInspection>> {
  const { destination, resume, retryWindow, ...given } = parseInput(refreshInput, raw);
  return enter(newId, scope, {
    ...{ destination, resume, retryWindow, given, additive: additiveFields },
    async begin(store, id) {
      const root = await readRoot(store);
      const mirror = root.head && (await findMirror(store, root));
      if (mirror?.base) return beginMirror(store, id, mirror, inputOfRefresh(store, mirror.base, given), scope);
      const newest = root.head?.snapshots.at(-1);
      if (newest) throw lostManifest(store, newest);
      const { manifest } = await findBase(store, root.ids);
      const survey = await surveyRefresh(store, id, manifest, inputOfRefresh(store, manifest, given), scope);
      return survey ? beginRun(store, id, survey) : manifest;
    },
    again: (url) => ({ type: 'refresh', input: { destination: url } }),
  });
}

export function inspectMirror(raw: unknown, newId: string, scope: Scope): Promise<Inspected<SnapshotInspection>> {
  const { resume, retryWindow, ...given } = parseInput(mirrorInput, raw);
  return enter(newId, scope, {
    ...{ destination: given.to, resume, retryWindow, given },
    async begin(store, id) {
      const mirror = await findMirror(store, await readRoot(store));
      const count = given.count ?? (mirror.base && !given.full ? 'none' : 'all');
      return beginMirror(store, id, mirror, { ...given, count, to: store.url }, scope);
    },
    again: (to) => ({ type: 'mirror', input: { tables: given.tables, to } }),
  });
}

import { parseInput, refreshInput } from '../../../contract/input.ts';
import type { Inspected, SnapshotInspection } from '../../../contract/jobs.ts';
import type { Scope } from '../../run/run.ts';
import { enter } from '../inspect/inspect.ts';
import { beginRefresh } from './begin-refresh.ts';
import { exclusionFields } from './inherited-exclusions.ts';

export function inspectRefresh(raw: unknown, newId: string, scope: Scope): Promise<Inspected<SnapshotInspection>> {
  const { destination, resume, retryWindow, ...given } = parseInput(refreshInput, raw);
  return enter(newId, scope, {
    ...{ destination, resume, retryWindow, given, additive: exclusionFields },
    begin: (store, id) => beginRefresh(store, id, given, scope),
    again: (url) => ({ type: 'refresh', input: { destination: url } }),
  });
}

import { parseInput, refreshInput } from '../../../contract/input.ts';
import type { SnapshotInspection } from '../../../contract/jobs.ts';
import { commandLine } from '../../../contract/names.ts';
import type { Scope } from '../../run/run.ts';
import { enter } from '../inspect/inspect.ts';
import { beginRefresh } from './begin-refresh.ts';

export function inspectRefresh(
  raw: unknown,
  newId: string,
  taskQueue: string,
  scope: Scope,
): Promise<SnapshotInspection> {
  const { destination, resume, retryWindow, ...given } = parseInput(refreshInput, raw);
  return enter(newId, taskQueue, scope, {
    ...{ destination, resume, retryWindow, given },
    begin: (store, id) => beginRefresh(store, id, given, scope.signal),
    command: (url, flags) => commandLine('refresh', [url], flags),
  });
}

import { usageError } from '../../contract/errors.ts';
import { parseInput, restoreInput, type RestoreInput } from '../../contract/input.ts';
import type { Inspection, RestoreRef } from '../../contract/jobs.ts';
import { commandLine, tableLabel } from '../../contract/names.ts';
import type { RestoreResult } from '../../contract/results.ts';
import { ageOf, paceOf } from '../../contract/settings.ts';
import { grantStatement } from '../mysql/catalog.ts';
import { findEndpoint } from '../mysql/endpoint.ts';
import { isDenied } from '../mysql/errors.ts';
import { withFirstSession } from '../mysql/session.ts';
import { findSnapshot, splitSnapshot } from '../repository/find-snapshot.ts';
import { changedOptions, resumeFlags } from '../run/resume.ts';
import type { Scope } from '../run/run.ts';
import { openAllowed } from '../store/destination.ts';
import type { Store } from '../store/store.ts';
import { oneOfEachDatabase, planRestore, type RestorePlan } from './plan-restore.ts';
import { assertMayWrite } from './prepare.ts';
import { control, restoreKeys } from './restore-run.ts';
import { Staging } from './staging.ts';

/** A restore's first receipt. */
export interface RestoreStart {
  input: RestoreInput;
  snapshotId: string;
  result: RestoreResult;
}

const listedInResult = 100;

function resultOf(id: string, snapshot: string, { tables, notes }: RestorePlan, dryRun: boolean): RestoreResult {
  const cut = notes.length - listedInResult;
  return {
    ...{ id, snapshot, dryRun, tables: tables.length, rows: tables.reduce((sum, { from }) => sum + from.rows, 0) },
    restored: tables
      .slice(0, listedInResult)
      .map(({ from, to, replaces }) => ({ from: tableLabel(from), to: tableLabel(to), rows: from.rows, replaces })),
    notes: [...notes.slice(0, listedInResult), ...(cut > 0 ? [`There are ${cut} more notes.`] : [])],
  };
}

/** Validates an input, and begins the restore that has this id or adopts the one that the input resumes. */
export async function inspectRestore(
  raw: unknown,
  newId: string,
  taskQueue: string,
  scope: Scope,
): Promise<Inspection<RestoreRef> & { result: RestoreResult }> {
  const { resume, retryWindow, parallel, dryRun = false, ...input } = parseInput(restoreInput, raw);
  const id = resume ?? newId;
  const named = splitSnapshot(input.snapshot);
  const store = await openAllowed(named.destination, scope.allowed, scope.signal);

  return withFirstSession({ endpoint: findEndpoint('target', input.target) }, scope.signal, async (session) => {
    const staging = new Staging(session, id);
    let start: RestoreStart | undefined;
    try {
      await staging.takeOver(dryRun ? 'dry run' : control);
      // A dry run reads it too, to learn whether the user may.
      const earlier = await staging.read<RestoreStart>(restoreKeys.start);
      start = dryRun ? undefined : earlier;
      if (start) assertSameInput(start, input, named.id);
      else if (resume) throw usageError(`The target has no restore ${id} to resume. Check the id, or drop --resume.`);
      else start = await begin(staging, store, named.id, input, dryRun);
    } catch (error) {
      if (!isDenied(error)) throw error;
      const grant = await grantStatement(session, 'ALL', '`\\_rangesnap\\_%`.*');
      throw usageError(`A restore loads into databases of its own first, which the user may not use. Run: ${grant}`);
    }

    const { snapshotId, result } = start;
    const flags = [...resumeFlags(id, taskQueue), ...(input.target ? ['--target', input.target] : [])];
    return {
      ref: {
        ...{ destination: store.url, id, pace: paceOf({ parallel }) },
        ...{ snapshotId, target: input.target, serverId: session.serverId },
      },
      finished: dryRun,
      retryWindowMs: retryWindow === undefined ? undefined : ageOf(retryWindow),
      resumeCommand: commandLine('restore', [result.snapshot], flags),
      result,
    };
  });
}

async function begin(
  staging: Staging,
  store: Store,
  id: string | undefined,
  input: RestoreInput,
  dryRun: boolean,
): Promise<RestoreStart> {
  const { manifest, url } = await findSnapshot(store, id);
  const plan = await planRestore(staging, store, manifest, input);
  const start = { input, snapshotId: manifest.id, result: resultOf(staging.id, url, plan, dryRun) };
  if (dryRun) {
    for (const { to } of oneOfEachDatabase(plan.tables)) await assertMayWrite(staging.session, to);
    return start;
  }
  await staging.create();
  const tables = Object.fromEntries(plan.tables.map((table, index) => [restoreKeys.table(index), table]));
  await staging.write({ ...tables, [restoreKeys.start]: start });
  return start;
}

function assertSameInput(start: RestoreStart, input: RestoreInput, snapshotId: string | undefined): void {
  const conflicts = changedOptions(['tables', 'rename', 'replace'], input, start.input);
  if (snapshotId && snapshotId !== start.snapshotId) conflicts.push(`snapshot was ${start.result.snapshot}`);
  if (conflicts.length === 0) return;
  throw usageError(
    `The restore cannot resume with other options: ${conflicts.join(', ')}. Repeat those, or start anew.`,
  );
}

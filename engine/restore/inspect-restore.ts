import { usageError } from '../../contract/errors.ts';
import { parseInput, restoreInput, type RestoreInput } from '../../contract/input.ts';
import type { Inspected, RestoreInspection } from '../../contract/jobs.ts';
import { tableLabel } from '../../contract/names.ts';
import type { RestoreResult } from '../../contract/results.ts';
import { ageOf, paceOf } from '../../contract/settings.ts';
import { grantStatement } from '../mysql/catalog.ts';
import { findEndpoint } from '../mysql/endpoint.ts';
import { isDenied } from '../mysql/errors.ts';
import { assertExpected } from '../mysql/expected-server.ts';
import { withFirstSession } from '../mysql/session.ts';
import { findSnapshot, splitSnapshot } from '../repository/find-snapshot.ts';
import { changedOptions } from '../run/resume.ts';
import type { Scope } from '../run/run.ts';
import { openAllowed } from '../store/destination.ts';
import type { Store } from '../store/store.ts';
import { oneOfEachDatabase, planRestore, type RestorePlan } from './plan-restore.ts';
import { assertMayWrite } from './prepare.ts';
import { restoreReceipts, type RestoreStart } from './receipts.ts';
import { control } from './restore-run.ts';
import { Staging } from './staging.ts';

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
export async function inspectRestore(raw: unknown, newId: string, scope: Scope): Promise<Inspected<RestoreInspection>> {
  const { resume, retryWindow, parallel, dryRun = false, ...input } = parseInput(restoreInput, raw);
  const id = resume ?? newId;
  const named = splitSnapshot(input.snapshot);
  const store = await openAllowed(named.destination, scope.allowed, scope.signal);

  return withFirstSession({ endpoint: findEndpoint('target', input.target) }, scope.signal, async (session) => {
    assertExpected(session, input.target, scope.expects);
    const staging = new Staging(session, id);
    let start: RestoreStart | undefined;
    try {
      await staging.takeOver(dryRun ? 'dry run' : control);
      start = dryRun ? undefined : await staging.read(restoreReceipts.start());
      if (start) assertSameInput(start, input, named.id);
      else if (resume) throw usageError({ code: 'noRestoreToResume', id });
      else start = await begin(staging, store, named.id, input, dryRun);
    } catch (error) {
      if (!isDenied(error)) throw error;
      const grant = await grantStatement(session, 'ALL', '`\\_rangesnap\\_%`.*');
      throw usageError(`A restore loads into databases of its own first, which the user may not use. Run: ${grant}`);
    }

    const { snapshotId, result } = start;
    return {
      ref: {
        ...{ destination: store.url, id, pace: paceOf({ parallel }) },
        ...{ snapshotId, target: input.target, serverId: session.serverId },
      },
      finished: dryRun,
      retryWindowMs: retryWindow === undefined ? undefined : ageOf(retryWindow),
      resume: { type: 'restore', input: { snapshot: result.snapshot, resume: id, target: input.target } },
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
  await staging.session.query('START TRANSACTION');
  for (const [tableNumber, table] of plan.tables.entries())
    await staging.write(restoreReceipts.table(tableNumber), table);
  await staging.write(restoreReceipts.start(), start);
  await staging.session.query('COMMIT');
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

import { usageError } from '../../contract/errors.ts';
import { parseInput, restoreInput, type RestoreInput } from '../../contract/input.ts';
import type { Inspected, RestoreInspection } from '../../contract/jobs.ts';
import { tableLabel } from '../../contract/names.ts';
import { release } from '../../contract/release.ts';
import type { RestoreResult } from '../../contract/results.ts';
import { ageOf, loadLimitsOf } from '../../contract/settings.ts';
import { spellingOf } from '../../contract/starter.ts';
import { rowsIn } from '../../contract/sums.ts';
import { grantStatement } from '../mysql/catalog.ts';
import { definerOf } from '../mysql/definer.ts';
import { addressOf, findEndpoint } from '../mysql/endpoint.ts';
import { isDenied } from '../mysql/errors.ts';
import { assertExpected } from '../mysql/expected-server.ts';
import { withFirstSession, type Session } from '../mysql/session.ts';
import { quoteAccount } from '../mysql/show-grants.ts';
import { chooseId, findSnapshot } from '../repository/find-snapshot.ts';
import { openNamed, SnapshotFolder } from '../repository/snapshot-folder.ts';
import { changedOptions } from '../run/resume.ts';
import type { Scope } from '../run/run.ts';
import { normalizeDestination, openAllowed } from '../store/destination.ts';
import type { Store } from '../store/store.ts';
import { fewNotes, listedInResult } from './notes.ts';
import { assertDefinersExist } from './plan-objects.ts';
import { assertMoved, planRestore, type RestorePlan } from './plan-restore.ts';
import { assertMayWrite, readRestoredTables } from './prepare.ts';
import { restoreReceipts, type RestoreStart } from './receipts.ts';
import { control } from './restore-run.ts';
import { Staging } from './staging.ts';
import { tryObjects } from './try-objects.ts';
import { assertNoUnfinishedSwap, resumeOfRestore } from './unfinished-swaps.ts';

function resultOf(
  id: string,
  snapshot: string,
  plan: RestorePlan,
  input: RestoreInput,
  dryRun: boolean,
): RestoreResult {
  const restored = plan.tables.map(({ from, to, replaces, where }) => ({
    from: tableLabel(from),
    to: tableLabel(to),
    rows: (where ?? from).rows,
    replaces,
  }));
  const estimateNotes =
    dryRun && input.where
      ? ['A table with conditions is listed with all the rows of the parts that can hold a match.']
      : [];
  return {
    id,
    snapshot,
    dryRun,
    rehearsed: input.rehearse,
    objects: input.objects ? plan.objects.length : undefined,
    accounts: plan.accounts?.accounts.length,
    ...plan.handover,
    tables: restored.length,
    rows: rowsIn(restored),
    restored: restored.slice(0, listedInResult),
    notes: fewNotes([...estimateNotes, ...plan.notes]),
  };
}

/**
 * Validates a restore's input. Then it begins a new restore with the id `newId`, or takes over the one that the input
 * resumes.
 */
export async function inspectRestore(raw: unknown, newId: string, scope: Scope): Promise<Inspected<RestoreInspection>> {
  const { resume, retryWindow, parallel, dryRun = false, ...input } = parseInput(restoreInput, raw);
  if (input.objectsOnly) input.objects = true;
  const id = resume ?? newId;
  const named = await openNamed(normalizeDestination(input.snapshot), (url) =>
    openAllowed(url, scope.allowed, scope.signal),
  );
  const { store } = named;

  return withFirstSession({ endpoint: findEndpoint('target', input.target) }, scope.signal, async (session) => {
    assertExpected(session, input.target, scope.expects);
    const staging = new Staging(session, id);
    let start: RestoreStart | undefined;
    try {
      await staging.takeOver(dryRun ? 'dry run' : control);
      start = dryRun ? undefined : await staging.read(restoreReceipts.start());
      if (start) await resumeFrom(staging, start, input, named.id);
      else if (resume) throw usageError({ code: 'noRestoreToResume', id });
      else start = await begin(staging, store, named.id, { ...input, dryRun }, scope);
    } catch (error) {
      if (!isDenied(error)) throw error;
      throw usageError(await stagingDeniedMessage(session));
    }

    const { snapshotId, result } = start;
    // The staging databases of an unfinished swap may hold live tables.
    const isSwapping = !dryRun && (await staging.read(restoreReceipts.swapPlan())) !== undefined;
    return {
      ref: {
        destination: store.url,
        id,
        loadLimits: loadLimitsOf({ parallel }),
        snapshotId,
        isSnapshotFolder: store instanceof SnapshotFolder || undefined,
        target: input.target,
        serverId: session.serverId,
      },
      finished: dryRun,
      isFiltered: start.input.where !== undefined,
      stagingDatabases: dryRun || isSwapping ? [] : start.stagingDatabases,
      retryWindowMs: retryWindow === undefined ? undefined : ageOf(retryWindow),
      resume: resumeOfRestore(start),
      result: { ...result, server: addressOf(session.server.endpoint) },
    };
  });
}

const comingAccounts = ({ accounts }: RestorePlan): Set<string> =>
  new Set(accounts?.accounts.map(({ name }) => quoteAccount(name)));

async function begin(
  staging: Staging,
  store: Store,
  id: string | undefined,
  { dryRun = false, ...input }: RestoreInput,
  { starter = 'temporal' }: Scope,
): Promise<RestoreStart> {
  const { manifest, url } = await findSnapshot(store, await chooseId(store, id, input.at));
  if (!input.rehearse) await assertNoUnfinishedSwap(staging.session, manifest, input, starter);
  const plan = await planRestore(staging, store, manifest, input, spellingOf(starter));
  const staged = plan.tables.flatMap(({ staged, retired, replaces }) => [staged, ...(replaces ? [retired] : [])]);
  const start = {
    release,
    input,
    snapshotId: manifest.id,
    stagingDatabases: [...new Set(staged.map(({ database }) => database)), staging.name],
    result: resultOf(staging.id, url, plan, input, dryRun),
  };
  const databases = new Set([...plan.tables.map(({ to }) => to), ...plan.objects].map(({ database }) => database));
  if (!input.rehearse) for (const database of databases) await assertMayWrite(staging.session, database);
  await assertDefinersExist(
    staging.session,
    plan.objects.filter((object) => !comingAccounts(plan).has(definerOf(object))),
  );
  if (dryRun) return start;
  await staging.dropOn(['usage', 'permanent'], () => storePlan(staging, start, plan));
  return start;
}

/**
 * Creates the staging database and stores the plan there. The plan's receipts commit together, so a retry finds all of
 * them or none.
 */
async function storePlan(staging: Staging, start: RestoreStart, plan: RestorePlan): Promise<void> {
  await staging.create();
  await tryObjects(staging, plan.objects, comingAccounts(plan));
  await staging.session.query('START TRANSACTION');
  await staging.writeAll(plan.tables.map((table, tableNumber) => [restoreReceipts.table(tableNumber), table]));
  await staging.writeAll(plan.objects.map((object, nth) => [restoreReceipts.object(nth), object]));
  if (plan.accounts) await staging.write(restoreReceipts.accounts(), plan.accounts);
  await staging.write(restoreReceipts.start(), start);
  await staging.session.query('COMMIT');
}

/**
 * Checks that a resume keeps the options of its restore. It may add `replace`, which is the remedy if a table of the
 * same name has appeared since.
 */
async function resumeFrom(
  staging: Staging,
  start: RestoreStart,
  input: RestoreInput,
  snapshotId?: string,
): Promise<void> {
  const first = { compare: 'rows', ...start.input, replace: start.input.replace || input.replace };
  const conflicts = changedOptions(
    [
      'tables',
      'rename',
      'replace',
      'compare',
      'objects',
      'objectsOnly',
      'accounts',
      'definer',
      'rehearse',
      'where',
      'at',
    ],
    input,
    first,
  );
  if (snapshotId && snapshotId !== start.snapshotId) conflicts.push(`snapshot was ${start.result.snapshot}`);
  if (conflicts.length > 0) {
    throw usageError(
      `The restore cannot resume with other options: ${conflicts.join(', ')}. Give the original values, or start a new restore.`,
    );
  }
  if (input.replace) {
    for (const { from, to, where } of await readRestoredTables(staging)) if (where) assertMoved(from, to);
    await staging.write(restoreReceipts.start(), { ...start, input: { ...start.input, replace: true } });
  }
}

/** The message for a user who may not use the staging databases, with the GRANT that allows it. */
async function stagingDeniedMessage(session: Session): Promise<string> {
  const problem = 'A restore loads into databases of its own first, which the user may not use.';
  const [setting] = await session.query("SHOW VARIABLES LIKE 'partial_revokes'");
  if (setting?.[1] !== 'ON') return `${problem} Run: ${await grantStatement(session, 'ALL', '`\\_rangesnap\\_%`.*')}`;
  const privileges = 'SELECT, INSERT, DELETE, CREATE, DROP, ALTER, INDEX, REFERENCES, LOCK TABLES';
  return (
    `${problem} With partial_revokes on, no wildcard can name them, but a global grant can be revoked for single ` +
    `databases. Run: ${await grantStatement(session, privileges, '*.*')}`
  );
}

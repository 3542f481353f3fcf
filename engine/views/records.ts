import { RangesnapError, type ErrorKind } from '../../contract/errors.ts';
import type { Part } from '../../contract/manifest.ts';
import type { Commit, CommittedTable, MirrorIndex, TableTip } from '../../contract/mirror-format.ts';
import type { TableName } from '../../contract/names.ts';
import type { Partition, ViewRecord } from '../../contract/views.ts';
import { commitOnto } from '../repository/commits.ts';
import { unlessDamaged } from '../repository/damage.ts';
import { tablePath } from '../repository/layout.ts';
import { MirrorTables, nameTaken } from '../repository/mirror-tables.ts';
import { nextCommit } from '../repository/next-commit.ts';
import type { Earlier } from '../repository/next-state.ts';
import { partsOf } from '../repository/read-manifest.ts';
import { readSettled } from '../repository/settled.ts';
import { isSameJson } from '../store/receipts.ts';

// What a mirror's head says of its views, and how that is changed.

export const recordOf = ({ views = [] }: Commit, name: TableName): ViewRecord | undefined =>
  views.find((one) => tablePath(one) === tablePath(name));

export const staleIn = (record: Pick<ViewRecord, 'stale'> | undefined): Partition[] =>
  record?.stale.flatMap(({ partitions }) => partitions) ?? [];

/** The groups of stale partitions, less some. */
export function without(stale: ViewRecord['stale'], partitions: Partition[], upTo = Infinity): ViewRecord['stale'] {
  const gone = new Set(partitions);
  return stale
    .map((group) =>
      group.since <= upTo ? { ...group, partitions: group.partitions.filter((one) => !gone.has(one)) } : group,
    )
    .filter((group) => group.partitions.length > 0);
}

/** A view's table as the head has it. */
export async function tableOfView(
  mirror: MirrorTables,
  head: Commit,
  name: TableName,
): Promise<Earlier & { tip?: CommittedTable }> {
  const tip = head.tables.find((one) => tablePath(one) === tablePath(name));
  if (tip && !tip.isView) throw nameTaken(name);
  return { tip, index: tip && (await unlessDamaged(mirror.indexOf(tip))) };
}

export const partitionOfPart = (index: MirrorIndex, { file }: Part): Partition =>
  index.iceberg.files[file]?.partition ?? null;

export const partitionsIn = (index: MirrorIndex | undefined): Partition[] =>
  index ? [...new Set(partsOf(index).map((part) => partitionOfPart(index, part)))] : [];

/** Commits what `change` makes of a view, unless that is nothing. It is called again whenever another commit has come first. */
export function commitView(
  mirror: MirrorTables,
  change: (head: Commit) => Promise<{ record: ViewRecord; tip?: TableTip } | undefined> | undefined,
): Promise<Commit> {
  return commitOnto(mirror.store, async (head) => {
    const { record, tip } = (await change(head)) ?? {};
    if (!record || (!tip && isSameJson(record, recordOf(head, record)))) return undefined;
    const next = await nextCommit(mirror, head, await readSettled(mirror.store, head), {}, tip && [tip]);
    const others = head.views?.filter((one) => tablePath(one) !== tablePath(record)) ?? [];
    return { ...next, views: [...others, record].sort((one, other) => (tablePath(one) < tablePath(other) ? -1 : 1)) };
  });
}

/** Whether an error will not pass by itself, and so is worth recording. */
export const isProblem = (error: unknown): error is RangesnapError & { kind: Exclude<ErrorKind, 'transient'> } =>
  error instanceof RangesnapError && error.kind !== 'transient';

export async function noteProblem(mirror: MirrorTables, name: TableName, { message }: Error): Promise<void> {
  await commitView(mirror, (head) => {
    const record = recordOf(head, name);
    return record && Promise.resolve({ record: { ...record, problem: message.slice(0, 1000) } });
  });
}

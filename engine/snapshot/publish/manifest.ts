import { featuresOf } from '../../../contract/features.ts';
import { newestFormat, type Manifest, type ManifestTable, type SnapshotPositions } from '../../../contract/manifest.ts';
import { someOf, tableLabel } from '../../../contract/names.ts';
import { rowsIn, sumOf } from '../../../contract/sums.ts';
import { oldest } from '../../binlog/position.ts';
import { encodingNotes } from '../../repository/read-manifest.ts';
import type { StoredSeal, Verified } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { hidingPatterns } from '../inspect/exclusions.ts';
import type { SchemaObjects } from './table-index.ts';

/** The seal's positions hold only if every table has the seal's instant. Otherwise a replay must begin at the oldest floor. */
function positionsOf(tables: ManifestTable[], sealed: StoredSeal | undefined): SnapshotPositions {
  if (sealed && !tables.some(({ stale }) => stale)) return { position: sealed.position, replayFrom: sealed.replayFrom };
  const floors = tables.flatMap(({ nextFloor }) => nextFloor ?? []);
  if (floors.length === 0 || floors.length < tables.length) return {};
  const { file, offset } = oldest([...floors, ...(sealed?.replayFrom ? [sealed.replayFrom] : [])]);
  return { replayFrom: { file, offset } };
}

export function manifestOf(
  { id, start }: Run,
  { checks, work, tables, audit, accounts }: Verified,
  { leftOut, objects, sealed }: SchemaObjects & { sealed?: StoredSeal },
): Manifest {
  const consistency = tables.every((table) => table.consistency === 'point-in-time') ? 'point-in-time' : 'per-range';
  const empty = tables.filter(({ where, rows }) => where && rows === 0).map(tableLabel);
  const unmatched = empty.length > 0 ? [`${someOf(empty)}: no row meets the conditions.`] : [];
  const requires = featuresOf(start.input);
  const carried = start.carried?.filter(({ pattern }) => hidingPatterns(start.input).includes(pattern));
  return {
    formatVersion: start.mirror ? newestFormat : requires ? 2 : 1,
    requires,
    id,
    kind: start.base ? 'refresh' : 'snapshot',
    base: start.base,
    origin: start.origin,
    input: start.input,
    carried: carried?.length ? carried : undefined,
    server: start.server,
    startedAt: start.startedAt,
    finishedAt: new Date().toISOString(),
    consistency,
    instant: sealed?.instant,
    gtids: sealed?.gtids,
    ...positionsOf(tables, sealed),
    checks,
    rows: rowsIn(tables),
    bytes: sumOf(tables, 'bytes'),
    work,
    notes: [
      ...new Set([
        ...start.notes,
        ...(sealed?.notes ?? []),
        ...(audit?.notes ?? []),
        ...unmatched,
        ...encodingNotes(tables),
      ]),
    ],
    leftOut,
    objects: objects?.length ? objects : undefined,
    accounts,
    unlogged: audit?.unlogged,
    tables,
  };
}

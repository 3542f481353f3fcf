import pMap from 'p-map';
import { verificationError } from '../../../contract/errors.ts';
import type { ReportTables } from '../../../contract/jobs.ts';
import type { Checks, ManifestTable, Work } from '../../../contract/manifest.ts';
import { tableLabel } from '../../../contract/names.ts';
import { sum, sumOf } from '../../../contract/sums.ts';
import { countOf, formatCount } from '../../../contract/units.ts';
import { assertIncreasing } from '../../mysql/boundaries.ts';
import { countRows } from '../../mysql/count.ts';
import { isUnchanged } from '../../mysql/schema.ts';
import { mapWithSessions } from '../../mysql/session-pool.ts';
import type { Session } from '../../mysql/session.ts';
import { TableKey } from '../../mysql/table-key.ts';
import { checkPart, listSizes } from '../../repository/check-parts.ts';
import { workKeys } from '../../repository/layout.ts';
import { Throttle } from '../../rows/throttle.ts';
import { keyOfPart, type PlacedPart } from '../../run/range-state.ts';
import type { Run } from '../../run/run.ts';
import { fixReceipt, readReceipt, sha256Of, toJson } from '../../store/receipts.ts';
import { storeConcurrency } from '../../store/store.ts';
import type { Sealed } from '../seal/sealed.ts';
import { assemble, readOutcome, type FinalTable } from './table-index.ts';

/** The receipt without which nothing is published. Its hashes fix each table's index. */
export interface Verified {
  checks: Checks;
  work: Work;
  tables: ManifestTable[];
}

type Moment = Pick<ManifestTable, 'consistency' | 'instant' | 'ceiling' | 'nextFloor' | 'stale'>;

function momentOf({ start }: Run, { begun }: FinalTable, sealed: Sealed | undefined): Moment {
  if (!sealed) return { consistency: 'per-range', nextFloor: start.floor };
  const { instant, ceiling, nextFloor } = begun?.isStale ? begun.base! : sealed;
  const consistency = begun?.isStale ? begun.base!.consistency : 'point-in-time';
  return { consistency, instant, ceiling, nextFloor, stale: begun?.isStale };
}

/** With no seal, the source is asked now, and must not have been written since the run began. */
async function countUnsealed(run: Run, session: Session, { schema }: FinalTable): Promise<number | undefined> {
  if (!(await isUnchanged(session, schema))) {
    throw verificationError(`The schema of ${tableLabel(schema)} changed during the run. Start a new snapshot.`);
  }
  if (run.start.input.count === 'none') return undefined;
  await new Throttle(run.pace, run.signal, () => {}).beforeRead(session);
  return countRows(session, new TableKey(schema));
}

const countAdvice = {
  sealed: 'Some write has bypassed the binary log, as with sql_log_bin = 0. Take a full snapshot when none does.',
  unsealed:
    'A per-range snapshot needs tables that nobody writes: stop the writes, or accept the difference with --count none, ' +
    'and start a new snapshot.',
};

/** Verifies a run whose jobs are all done. `reportedRows` has, for each table, what the copy's child workflows said. */
export async function verifyRun(run: Run, reportedRows: number[], report: ReportTables): Promise<void> {
  const { id, store, server, pace, signal, start } = run;
  if (await readReceipt(store, workKeys.verified(id))) return;
  const { finals, sealed } = await readOutcome(run);
  const folders = [workKeys.parts(id), ...(start.base ? [`${start.base}/data`] : [])];
  const sizes = new Map(
    (await Promise.all(folders.map((folder) => listSizes(store, folder)))).flatMap((some) => [...some]),
  );
  const work = {
    events: 0,
    dirtyKeys: 0,
    rowsReread: 0,
    bytesSpilled: 0,
    ...sealed?.work,
    partsRewritten: 0,
    partsReused: 0,
  };
  let tablesDone = 0;

  const verifyTable = async (session: Session, final: FinalTable): Promise<ManifestTable> => {
    const { index, parts, ...expected } = await assemble(run, final);
    const { schema } = index;
    await assertIncreasing(session, index);
    const check = (part: PlacedPart): Promise<number> => {
      const key = keyOfPart(run, index, part);
      return checkPart(store, key, sizes.get(key), part, schema);
    };
    const rows = sum(await pMap(parts, check, { concurrency: storeConcurrency }));
    const agree = (own: number, other: number | undefined, who: string, advice = ''): void => {
      if (other === undefined || own === other) return;
      const message = `The parts of ${tableLabel(schema)} hold ${countOf(own, 'row')}, but ${who} ${formatCount(other)}. ${advice}`;
      throw verificationError(message.trim());
    };
    if (expected.copiedRows !== undefined)
      agree(expected.copiedRows, reportedRows[final.place!] ?? 0, 'its ranges reported');
    agree(rows, expected.rows, 'those that its patches began with, dropped and added make');
    const counted = sealed ? final.count : await countUnsealed(run, session, final);
    agree(rows, counted, 'the source counts', countAdvice[sealed ? 'sealed' : 'unsealed']);
    report({ tablesDone: ++tablesDone, tables: finals.length });

    work.partsRewritten += expected.partsRewritten;
    work.partsReused += parts.filter((part) => part.isCarried).length;
    return {
      ...{
        database: schema.database,
        table: schema.table,
        ...momentOf(run, final, sealed),
        rows,
        bytes: sumOf(parts, 'bytes'),
      },
      ...{ ranges: index.ranges.length, parts: parts.length, originals: sumOf(parts, 'originals') },
      indexSha256: sha256Of(toJson(index)),
    };
  };

  // A long count has a second connection watching for DDL.
  const pool = { server, connections: Math.min(4, Math.ceil((pace.parallel - 1) / 2) || 1), signal };
  const checks = { boundaries: true, parts: true, rowTotals: true, sourceCount: start.input.count !== 'none' };
  const tables = await mapWithSessions(pool, finals, verifyTable);
  await fixReceipt<Verified>(store, workKeys.verified(id), { checks, work, tables });
}

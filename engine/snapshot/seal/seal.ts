import { randomBytes } from 'node:crypto';
import type { JobProgress, PlanSummary } from '../../../contract/jobs.ts';
import type { Floor } from '../../../contract/manifest.ts';
import type { Pace } from '../../../contract/settings.ts';
import { takeFloor } from '../../binlog/floor.ts';
import { logEnd } from '../../binlog/status.ts';
import { Follower } from '../../changes/follower.ts';
import { SpillSpace } from '../../changes/spill.ts';
import { bytesOfTables } from '../../mysql/schema.ts';
import { withSession, type Session } from '../../mysql/session.ts';
import { quoteTable } from '../../mysql/sql.ts';
import { Throttle } from '../../rows/throttle.ts';
import { reasonOf } from '../../run/fate.ts';
import { packJobs, summarize } from '../../run/jobs.ts';
import { receipts, type Sealed, type Survey } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { fixReceipt, needReceipt, putReceipt, readReceipt } from '../../store/receipts.ts';
import { DirtyRanges } from './dirty-ranges.ts';
import { checkLog } from './follow.ts';
import { judgeTables, type ViewedTable } from './judge.ts';
import { pinned } from './pin.ts';

/** A seal gets ten minutes, and the time to scan its tables at this speed. */
const slowestBytesPerSecond = 5 * 2 ** 20;

const deadlineOf = ({ tables }: Survey, { maxBytesPerSecond = Infinity }: Pace): number =>
  600_000 + (1000 * bytesOfTables(tables)) / Math.min(slowestBytesPerSecond, maxBytesPerSecond / 2);

/** Reads most of the log before the view opens, to keep that short. Returns the next floor, if the log is usable. */
async function catchUp(run: Run, session: Session, follower: Follower): Promise<Floor | undefined> {
  await new Throttle(run.pace, run.signal, () => {}).beforeRead(session);
  if (!(await checkLog(run, session, follower))) return undefined;
  await follower.followTo(await logEnd(session), true);
  return takeFloor(session, run.start.floor && [run.start.floor]);
}

async function countTables(run: Run, session: Session, tables: ViewedTable[]): Promise<Map<ViewedTable, number>> {
  const counts = new Map<ViewedTable, number>();
  for (const table of run.start.input.count === 'none' ? [] : tables.filter(({ fate }) => fate.kind !== 'stale')) {
    counts.set(table, Number(await session.value(`SELECT COUNT(*) FROM ${quoteTable(table.schema)}`)));
  }
  return counts;
}

/** One attempt at a run's seal. It only puts the steps in order, and counts their work. */
export class Sealer {
  private readonly attempt = randomBytes(8).toString('hex');
  private readonly space: SpillSpace;
  private follower?: Follower;
  private dirty?: DirtyRanges;

  constructor(
    private readonly run: Run,
    private readonly memory: number,
  ) {
    this.space = new SpillSpace(run, memory);
  }

  get progress(): JobProgress & { work: Sealed['work'] } {
    const { keys: dirtyKeys = 0, rowsRead: rowsReread = 0 } = this.dirty ?? {};
    const work = { events: this.follower?.events ?? 0, dirtyKeys, rowsReread, bytesSpilled: this.space.bytesWritten };
    return { rows: rowsReread, sourceRowsRead: rowsReread, work };
  }

  /** Brings every range to one instant, on paper. Returns the patches that carry that out. */
  async seal(deadlineMs?: number): Promise<PlanSummary> {
    const { run, attempt, space, memory } = this;
    const { id, store } = run;
    const earlier = await readReceipt(store, receipts.seal(id));
    if (earlier) return earlier.summary;
    const survey = await needReceipt(store, receipts.survey(id));
    const follower = (this.follower = await Follower.open(run, survey, space));

    const { view, nextFloor, tables, notes, dirty, counts } = await withSession(
      run.server,
      run.signal,
      async (session) => {
        const nextFloor = await catchUp(run, session, follower);
        const options = { survey, hasLog: !!nextFloor, deadlineMs: deadlineMs ?? deadlineOf(survey, run.pace) };
        return pinned(run, session, options, async (view) => {
          if (view.ceiling) await follower.followTo(view.ceiling, false);
          await follower.findCascaded(session);
          const { turns, keys } = follower;
          const { tables, notes } = await judgeTables(run, session, survey, turns, view);
          const dirty = (this.dirty = new DirtyRanges(run, session, { attempt, space, memory }));
          await dirty.read(tables, keys, turns);
          return { view, nextFloor, tables, notes, dirty, counts: await countTables(run, session, tables) };
        });
      },
    );
    const left = await dirty.finish(survey);

    const { work } = this.progress;
    const { events, bytesSpilled } = follower.earlier;
    const jobs = packJobs(left.patches, 'range');
    await putReceipt(store, receipts.sealed(id, attempt), {
      ...{ instant: view.instant, ceiling: view.ceiling, nextFloor, leftOut: view.selection.leftOut, notes, jobs },
      tables: tables.map((table) => ({
        ...left.of(table),
        count: counts.get(table),
        reason: reasonOf(table.fate) ?? null,
      })),
      work: { ...work, events: events + work.events, bytesSpilled: bytesSpilled + work.bytesSpilled },
    });
    const summary = { ...summarize(left.patches, jobs), notes };
    const winner = await fixReceipt(store, receipts.seal(id), { attempt, summary });
    return { ...winner.summary, sourceRowsRead: work.rowsReread };
  }
}

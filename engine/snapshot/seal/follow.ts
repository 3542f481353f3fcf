import type { JobProgress } from '../../../contract/jobs.ts';
import { logEnd, readLogSettings } from '../../binlog/status.ts';
import { tablesInCopy } from '../../changes/checkpoint.ts';
import { Follower } from '../../changes/follower.ts';
import { noteOutage, outageSince } from '../../changes/outage.ts';
import { SpillSpace } from '../../changes/spill.ts';
import { withSession, type Session } from '../../mysql/session.ts';
import { fateNotes } from '../../run/fate.ts';
import { receipts } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { needReceipt, readReceipt } from '../../store/receipts.ts';

/** Whether the log is usable now. One that has stopped being so since the run began may have missed anything. */
export async function checkLog({ id, store, start }: Run, session: Session, follower: Follower): Promise<boolean> {
  const { obstacle } = await readLogSettings(session);
  if (obstacle && start.floor) await noteOutage(store);
  const reason = obstacle ?? (await outageSince(store, id));
  if (reason) follower.giveUp(reason);
  return !obstacle;
}

/** Follows the log ahead of the seal: before a refresh is planned, and now and then beside the copy. */
export class LogFollow {
  private readonly space: SpillSpace;
  private follower?: Follower;

  constructor(
    private readonly run: Run,
    memory: number,
  ) {
    this.space = new SpillSpace(run, memory);
  }

  get progress(): JobProgress {
    return {
      rows: 0,
      sourceRowsRead: 0,
      work: { events: this.follower?.events ?? 0, bytesSpilled: this.space.bytesWritten },
    };
  }

  /** Follows the log to its end and leaves a checkpoint. Says which tables a refresh must copy afresh. */
  async follow(): Promise<string[]> {
    const { run } = this;
    if (await readReceipt(run.store, receipts.seal(run.id))) return [];
    const survey = await needReceipt(run.store, receipts.survey(run.id));
    const follower = (this.follower = await Follower.open(run, survey, this.space));
    const end = await withSession(
      run.server,
      run.signal,
      async (session) => (await checkLog(run, session, follower)) && logEnd(session),
    );
    if (end) await follower.followTo(end, true);
    await follower.save();
    return fateNotes(['copied'], tablesInCopy(survey, follower.turns));
  }
}

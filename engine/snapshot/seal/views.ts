import type { LogPosition } from '../../../contract/manifest.ts';
import type { TableName } from '../../../contract/names.ts';
import { logEnd } from '../../binlog/status.ts';
import { CreateTable } from '../../mysql/create-table.ts';
import { touchTables } from '../../mysql/give-way.ts';
import { showCreateTable } from '../../mysql/schema.ts';
import { Session } from '../../mysql/session.ts';
import { quoteTable } from '../../mysql/sql.ts';
import type { Run } from '../../run/run.ts';

export interface Moment {
  instant: string;
  /** Unset if the log is not usable. */
  ceiling?: LogPosition;
}

export interface Touched {
  /** Those whose definitions the main view holds still. */
  tables: TableName[];
  /** The InnoDB tables among them. */
  viewed: TableName[];
}

/** The server ends the transaction of a worker that has been silent for this long. */
const silenceSeconds = 10;
/** What a connection's buffers hold, and so how far the server can be ahead of a paced read. */
const bufferedBytes = 16 * 2 ** 20;

/** Waits for all, so that nothing is left running, and fails with the failure that came first. */
export async function together(work: Promise<unknown>[], onFailure: (error: Error) => void = () => {}): Promise<void> {
  let failure: Error | undefined;
  await Promise.all(work.map((one) => one.catch((error: Error) => onFailure((failure ??= error)))));
  if (failure) throw failure;
}

/** The connections of one attempt at a seal. They end together, and none is ever replaced. */
export class Views {
  /** Those with a view besides the main one. */
  readonly helpers: Session[] = [];
  /** Those that were opened here: the helpers, and those that hold locks. */
  readonly others: Session[] = [];
  private readonly pings = setInterval(() => [this.main, ...this.others].forEach((one) => one.ping()), 2000);

  constructor(
    private readonly run: Run,
    readonly main: Session,
  ) {}

  /** Readies this many views' connections, the main one included. */
  async widen(views: number): Promise<void> {
    await this.limit(this.main, views);
    await together(Array.from({ length: views - 1 }, async () => this.helpers.push(await this.connect(views))));
  }

  /** One more connection, which will get a share of the rate. */
  async connect(shares = 1): Promise<Session> {
    const session = await Session.open(this.run.server, this.run.signal);
    this.others.push(session);
    await this.limit(session, shares);
    // It is watched over, as the main one is.
    session.patienceMs = 0;
    return session;
  }

  /** Opens every view anew. The main one holds the tables' definitions still for them all. */
  async open({ tables, viewed }: Touched, hasLog: boolean): Promise<Moment> {
    const { main, helpers } = this;
    // Every lock comes before the views. A table that is swapped in after a view opens shows no rows, and no error.
    await main.query('START TRANSACTION READ ONLY');
    await touchTables(main, tables);
    const anchor = await this.findAnchor(viewed);
    await together([
      ...(anchor ? [main.query(`SELECT 1 FROM ${quoteTable(anchor)} LIMIT 1`)] : []),
      ...helpers.map((helper) => helper.query('START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY')),
    ]);
    const ceiling = hasLog ? await logEnd(main) : undefined;
    const [now] = await main.row<[string]>('SELECT UTC_TIMESTAMP(3)');
    return { instant: `${now.replace(' ', 'T')}Z`, ceiling };
  }

  abort(error: Error): void {
    for (const session of [this.main, ...this.others]) session.abort(error);
  }

  async close(): Promise<void> {
    clearInterval(this.pings);
    await Promise.all(this.others.map((session) => session.close()));
  }

  /** Only a read of an InnoDB table opens a view, and a sequence is none. */
  private async findAnchor(tables: TableName[]): Promise<TableName | undefined> {
    for (const name of tables) {
      if (new CreateTable(await showCreateTable(this.main, name)).opensView) return name;
    }
    return undefined;
  }

  private async limit(session: Session, shares: number): Promise<void> {
    const silence =
      silenceSeconds + Math.ceil((shares * bufferedBytes) / (this.run.pace.maxBytesPerSecond ?? Infinity));
    await session.query(`SET lock_wait_timeout = 1, wait_timeout = ${silence}`);
  }
}

import type { Cause } from '../../../contract/causes.ts';
import { verificationError } from '../../../contract/errors.ts';
import type { ReportTables } from '../../../contract/jobs.ts';
import {
  tableFilters,
  type AccountsPointer,
  type ManifestTable,
  type StoredDefinition,
} from '../../../contract/manifest.ts';
import { tableLabel, type TableName } from '../../../contract/names.ts';
import { notesOn, type Reason } from '../../../contract/reasons.ts';
import { rowsIn, sumOf } from '../../../contract/sums.ts';
import { countOf, formatCount } from '../../../contract/units.ts';
import { assertIncreasing } from '../../mysql/boundaries.ts';
import { countRows } from '../../mysql/count.ts';
import { isUnchanged } from '../../mysql/schema.ts';
import { mapWithSessions } from '../../mysql/session-pool.ts';
import type { Session } from '../../mysql/session.ts';
import { TableKey } from '../../mysql/table-key.ts';
import { tablePath } from '../../repository/layout.ts';
import { bytesOfParts } from '../../repository/read-manifest.ts';
import { writeAccounts } from '../../repository/stored-accounts.ts';
import { Throttle } from '../../rows/throttle.ts';
import { receipts, type Sealed, type Verified } from '../../run/receipts.ts';
import type { Run } from '../../run/run.ts';
import { putReceiptIfAbsent, readReceipt } from '../../store/receipts.ts';
import { readSourceAccounts } from '../inspect/source-accounts.ts';
import type { FileVerifier } from './file-verifier.ts';
import { publisherOf } from './publisher.ts';
import { assemble, readOutcome, type FinalTable } from './table-index.ts';
import { tallyReads, type Reads } from './tally-reads.ts';

type Moment = Pick<ManifestTable, 'consistency' | 'instant' | 'ceiling' | 'nextFloor' | 'stale'>;

function momentOf({ start }: Run, { initialStrategy }: FinalTable, sealed: Sealed | undefined): Moment {
  if (!sealed) return { consistency: 'per-range', nextFloor: start.floor };
  const base = initialStrategy?.kind === 'stale' ? initialStrategy.base : undefined;
  const { instant, ceiling, nextFloor } = base ?? sealed;
  return { consistency: base?.consistency ?? 'point-in-time', instant, ceiling, nextFloor, stale: base && true };
}

/**
 * Counts a table's rows in the source, for a run without a seal. The count matches only if the table has not been
 * written since the run began.
 */
async function countUnsealed(run: Run, session: Session, { schema }: FinalTable): Promise<number | undefined> {
  if (!(await isUnchanged(session, schema))) {
    throw verificationError(`The schema of ${tableLabel(schema)} changed during the run. Start a new snapshot.`);
  }
  if (run.start.input.count === 'none') return undefined;
  await new Throttle(run.loadLimits, run.signal, () => {}).beforeRead(session);
  return countRows(session, new TableKey(schema));
}

const bypassedLog =
  'Some write has bypassed the binary log, as with sql_log_bin = 0. Take a full snapshot, or audit, at a time without such writes.';

/** Throws if a second count of a table's rows differs from the first. `who` words where the second count comes from. */
function assertSameRowCount(
  table: TableName,
  own: number,
  other: number | undefined,
  who: string,
  advise = (finding: string): string | Cause => finding,
): void {
  if (other === undefined || own === other) return;
  throw verificationError(
    advise(`The parts of ${tableLabel(table)} hold ${countOf(own, 'row')}, but ${who} ${formatCount(other)}.`),
  );
}

/**
 * Summarizes an audit. `audited` has the number of unlogged rows of each table that was compared with the base, by
 * `tablePath`.
 */
function auditOf(tables: ManifestTable[], audited: Map<string, number>): Verified['audit'] {
  const unlogged = tables.map(({ database, table }) => ({
    database,
    table,
    rows: audited.get(tablePath({ database, table })) ?? 0,
  }));
  const others = tables.filter((entry) => !audited.has(tablePath(entry)));
  const whyNot = ({ readWhole: words }: ManifestTable): Reason =>
    words ? { code: 'stored', words } : { code: 'askedStale' };
  return {
    unlogged: unlogged.filter(({ rows }) => rows > 0),
    notes: notesOn(
      'unaudited',
      others.map((name) => ({ name, reason: whyNot(name) })),
    ),
  };
}

/** Checks a run's tables one by one, and adds up the work that went into them. */
class TablesVerifier {
  readonly work: Verified['work'];
  /** The number of unlogged rows of each table that an audit has compared with the base, by `tablePath`. */
  readonly audited = new Map<string, number>();

  constructor(
    private readonly run: Run,
    private readonly sealed: Sealed | undefined,
    private readonly files: FileVerifier,
    private readonly reads: Reads,
    private readonly reportedRows: number[],
  ) {
    this.work = {
      events: 0,
      dirtyKeys: 0,
      rowsReread: 0,
      bytesSpilled: 0,
      ...sealed?.work,
      rowsRead: reads.rowsCopied + (sealed?.work.rowsReread ?? 0),
      partsRewritten: 0,
      partsReused: 0,
    };
  }

  /** Returns the table's manifest entry, once its rows agree with its receipts and with the source's count. */
  async verify(session: Session, final: FinalTable): Promise<ManifestTable> {
    const { run, sealed } = this;
    const unchanged = await this.files.unchangedEntry(final);
    this.work.partsReused += unchanged?.parts ?? 0;
    const entry = unchanged ? { ...unchanged, readWhole: undefined } : await this.checkParts(session, final);
    const counted = sealed ? final.count : await countUnsealed(run, session, final);
    assertSameRowCount(entry, entry.rows, counted, 'the source counts', (finding) =>
      sealed ? `${finding} ${bypassedLog}` : { code: 'writtenPerRange', finding },
    );
    return { ...entry, ...momentOf(run, final, sealed) };
  }

  /** Checks that a table's parts hold what the receipts say. Returns its manifest entry, without the fields of `Moment`. */
  private async checkParts(session: Session, final: FinalTable): Promise<Omit<ManifestTable, keyof Moment>> {
    const assembled = await assemble(this.run, final);
    const { index, parts, ...expected } = assembled;
    const { schema } = index;
    await assertIncreasing(session, index);
    const checked = await this.files.check(final, assembled);
    const rows = rowsIn(checked.footers);
    if (expected.copiedRows !== undefined) {
      assertSameRowCount(
        schema,
        expected.copiedRows,
        this.reportedRows[final.tableNumber ?? -1] ?? 0,
        'its ranges reported',
      );
    }
    assertSameRowCount(schema, rows, expected.rows, 'the rows that were copied, dropped and added come to');

    if (expected.unlogged !== undefined) this.audited.set(tablePath(schema), expected.unlogged);
    this.work.partsRewritten += expected.partsRewritten;
    this.work.partsReused += parts.filter((part) => part.isReused).length;
    return {
      database: schema.database,
      table: schema.table,
      readWhole: this.reads.whyWhole(final, index.ranges.length),
      ...tableFilters.parse(schema),
      rows,
      bytes: bytesOfParts(parts),
      ranges: index.ranges.length,
      parts: parts.length,
      originals: sumOf(parts, 'originals'),
      ...(await checked.describe()),
      plainPages: checked.footers.every(({ plainPages }) => plainPages) || undefined,
    };
  }
}

/** The accounts go straight into their own file, so that no receipt holds a password hash. */
async function storeAccounts(
  run: Run,
  tables: TableName[],
  objects?: StoredDefinition[],
): Promise<AccountsPointer | undefined> {
  const { id, store, server, signal, start } = run;
  if (!start.input.accounts) return undefined;
  if (start.unchangedAccounts) return start.unchangedAccounts;
  return writeAccounts(
    store,
    id,
    start.mirror !== undefined,
    await readSourceAccounts(server, signal, tables, objects),
  );
}

/** Verifies a run whose jobs are all done. `reportedRows` has, for each table, the rows that its copy jobs reported. */
export async function verifyRun(run: Run, reportedRows: number[], report: ReportTables): Promise<void> {
  const { id, store, server, loadLimits, signal, start } = run;
  if (await readReceipt(store, receipts.verified(id))) return;
  const { finals, sealed, objects } = await readOutcome(run);
  const files = await publisherOf(start.mirror?.sequence).openVerifier(run, sealed);
  const verifier = new TablesVerifier(run, sealed, files, await tallyReads(run, finals, reportedRows), reportedRows);

  // A long count uses a second connection to watch for DDL, so the pool gets only half of the allowed connections.
  const pool = { server, connections: Math.min(4, Math.ceil((loadLimits.parallel - 1) / 2) || 1), signal };
  let tablesDone = 0;
  const tables = await mapWithSessions(pool, finals, async (session, final) => {
    const entry = await verifier.verify(session, final);
    report({ tablesDone: ++tablesDone, tables: finals.length });
    return entry;
  });
  await putReceiptIfAbsent(store, receipts.verified(id), {
    checks: { boundaries: true, parts: true, rowTotals: true, sourceCount: start.input.count !== 'none' },
    work: verifier.work,
    tables,
    accounts: await storeAccounts(run, tables, objects),
    audit: start.input.audit ? auditOf(tables, verifier.audited) : undefined,
    mirror: await files.finish(tables),
  });
}

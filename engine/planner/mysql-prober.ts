import type { Key, TableSchema } from '../../contract/manifest.ts';
import { quoteName } from '../../contract/names.ts';
import { sum } from '../../contract/sums.ts';
import { zip } from '../../contract/zip.ts';
import { typeOf } from '../columns/types.ts';
import { firstOutOfOrder } from '../mysql/boundaries.ts';
import { isStatementTimeout } from '../mysql/errors.ts';
import { textLiteral } from '../mysql/key-column.ts';
import type { Session } from '../mysql/session.ts';
import { allOf, type Bounds, type TableKey } from '../mysql/table-key.ts';
import { Estimates } from './estimates.ts';
import type { Guess, Point } from './guess.ts';
import { lastByHandler } from './last-by-handler.ts';
import type { Estimate, Prober, Sample, Seek } from './prober.ts';

const sampleRows = 32;
/** The bytes that InnoDB adds to each row: the record header, the transaction id and the undo pointer. */
const rowOverhead = 18;

/** The bytes of an InnoDB row, apart from the contents of its variable-width columns. */
export const fixedRowBytes = ({ columns }: TableSchema): number =>
  columns.reduce((bytes, column) => bytes + (typeOf(column).width || 1), rowOverhead);

/**
 * Runs the planner's probes on MySQL. Many probes are joined by UNION ALL into one statement, so that they share a
 * round trip and a read view.
 */
export class MysqlProber implements Prober {
  probes = 0;
  private perStatement = 48;
  private estimates?: Estimates;

  constructor(
    private readonly session: Session,
    private readonly key: TableKey,
  ) {}

  get probesPerEstimate(): number {
    return this.estimates?.capIsLow ? 2 * (2 * this.key.columns.length - 1) : 1;
  }

  async sample(): Promise<Sample> {
    const { table } = this.key;
    const varying = table.columns.filter((column) => typeOf(column).width === 0);

    const lengths = ['0', ...varying.map((column) => `LENGTH(${quoteName(column.name)})`)];
    this.probes++;
    const rows = await this.session.query(`SELECT ${lengths.join(', ')} FROM ${this.key.from} LIMIT ${sampleRows}`);
    const rowBytes =
      fixedRowBytes(table) + rows.flat().reduce((sum, length) => sum + Number(length), 0) / (rows.length || 1);
    // InnoDB derives its cap on estimates from its live row count, which only EXPLAIN shows.
    const tableRows = rows.length < sampleRows ? rows.length : sum(await this.explain(['TRUE']));
    this.estimates = new Estimates(tableRows, rowBytes, table.engine === 'InnoDB');
    return { allRows: rows.length < sampleRows ? rows.length : undefined, rowBytes };
  }

  async firstKey(): Promise<Point | undefined> {
    return (await this.points([{ where: 'TRUE' }], false))[0];
  }

  async lastKeys(seeks: Seek[]): Promise<(Point | undefined)[]> {
    if (this.key.readsBackwards) {
      return this.points(
        seeks.map(({ bounds, guess }) => ({ where: guess ? this.sideOfGuess(guess, 'before') : 'TRUE', bounds })),
        true,
      );
    }
    const points = [];
    for (const { bounds } of seeks) points.push(await lastByHandler(this.session, this.key, bounds.to));
    this.probes += seeks.length;
    return points;
  }

  seek(seeks: Required<Seek>[]): Promise<(Point | undefined)[]> {
    return this.points(
      seeks.map(({ bounds, guess }) => ({ where: this.sideOfGuess(guess, 'past'), bounds })),
      false,
    );
  }

  async estimate(ranges: Bounds[]): Promise<Estimate[]> {
    const { estimates } = this;
    if (!estimates) throw new Error('An estimate was asked for before the sample.');
    const stretches = ranges.map((bounds) =>
      estimates.capIsLow ? this.key.stretches(bounds) : [this.key.between(bounds)],
    );
    const conditions = stretches.flat();
    const read = (await this.explain(conditions)).map((answer) => estimates.read(answer));
    // An estimate that equals a low cap may be the true count; a cap of 1 is even the answer for no rows. So check
    // whether a row exists beyond the cap.
    const doubtful = estimates.cap < sampleRows ? [...read.keys()].filter((index) => read[index]?.capped) : [];
    const beyond = await this.union(
      doubtful.map(
        (index) => `${this.key.uncovered} FROM ${this.key.from} WHERE ${conditions[index]} LIMIT ${estimates.cap}, 1`,
      ),
    );
    for (const [at, index] of doubtful.entries()) {
      if (!beyond[at]) read[index] = { rows: estimates.cap, capped: false, exact: true };
    }

    let next = 0;
    return stretches.map(({ length }) =>
      read.slice(next, (next += length)).reduce((sum, { rows, capped, exact }) => ({
        rows: sum.rows + rows,
        capped: sum.capped || capped,
        exact: sum.exact && exact,
      })),
    );
  }

  async weigh(column: number, characters: string[]): Promise<string[]> {
    const weights: string[] = [];
    for (let start = 0; start < characters.length; start += 1000) {
      const list = characters
        .slice(start, start + 1000)
        .map((character) => `HEX(WEIGHT_STRING(${textLiteral(this.key.columnAt(column), character)})) AS w`);
      const rows = await this.session.query(`SELECT ${list.join(', ')}`);
      weights.push(...rows.flat().map((weight) => weight ?? ''));
    }
    return weights;
  }

  firstOutOfOrder(keys: Key[]): Promise<number | undefined> {
    return firstOutOfOrder(this.session, this.key, keys);
  }

  /**
   * A condition for the rows on one side of a guess, written as a single stretch of the index. For several stretches
   * the server may choose a full scan. The leading columns are fixed with `>=` and `<=`, because with `=` the server
   * may sort.
   */
  private sideOfGuess(guess: Guess, side: 'before' | 'past'): string {
    if ('exactly' in guess) return this.key.compare(side === 'past' ? '>=' : '<', guess.exactly);
    const column = this.key.columnAt(guess.leading.length);
    const { quoted, rule, descending } = column;
    const operator = descending === (side === 'past') ? '<' : '>=';
    const pinned = zip(guess.leading, this.key.columns).flatMap(([value, earlier]) =>
      (['>=', '<='] as const).map((sign) => earlier.rule.compare(earlier.quoted, sign, value)),
    );
    if (guess.isText) return allOf(...pinned, `${quoted} ${operator} ${textLiteral(column, guess.value)}`);
    return allOf(...pinned, rule.compare(quoted, operator, guess.value));
  }

  /**
   * For each seek, finds the first key (or the last, if `backwards`) that meets its condition. A key outside the seek's
   * bounds gives undefined.
   */
  private async points(
    seeks: { where: string; bounds?: Bounds }[],
    backwards: boolean,
  ): Promise<(Point | undefined)[]> {
    const { columns, from } = this.key;
    const values = columns.map(({ quoted, prefix, rule }) => ({
      rule,
      sql: prefix ? `LEFT(${quoted}, ${prefix})` : quoted,
    }));
    const list = [
      ...values.map(({ rule, sql }) => rule.select(sql)),
      ...values.map(({ rule, sql }) => (rule.kind === 'text' ? `CONVERT(${sql} USING utf8mb4)` : "''")),
      this.key.uncovered,
    ].map((expression, index) => `${expression} AS \`rangesnap ${index}\``);
    const order = this.key.orderBy(backwards);
    const rows = await this.union(
      seeks.map(({ where, bounds = {} }) => {
        const isInside = `${this.key.between(bounds)} AS \`rangesnap inside\``;
        return `${isInside}, ${list.join(', ')} FROM ${from} WHERE ${where} ${order} LIMIT 1`;
      }),
    );
    return rows.map(([isInside, ...row] = []) =>
      isInside === '1' ? { key: row.slice(0, columns.length), texts: row.slice(columns.length, -1) } : undefined,
    );
  }

  /**
   * Runs queries that each return at most one row, joined by UNION ALL. Each query is given without its leading SELECT.
   */
  private union(selects: string[]): Promise<(string[] | undefined)[]> {
    return this.batched(selects, async (batch) => {
      const sql = batch
        .map((select, index) => `(SELECT ${index} AS \`rangesnap probe\`, ${select})`)
        .join(' UNION ALL ');
      const found = new Map((await this.session.query<string[]>(sql)).map(([index, ...row]) => [Number(index), row]));
      return batch.map((_, index) => found.get(index));
    });
  }

  private explain(conditions: string[]): Promise<number[]> {
    return this.batched(conditions, async (batch) => {
      const selects = batch.map((where) => `(SELECT ${this.key.uncovered} FROM ${this.key.from} WHERE ${where})`);
      // The statement is always a union, because for a lone SELECT with FORCE INDEX, MySQL skips the estimate and
      // reports 1 row.
      const union = [...selects, '(SELECT 1)'].join(' UNION ALL ');
      const lines = await this.session.queryNamed(`EXPLAIN FORMAT=TRADITIONAL ${union}`);
      return batch.map((_, index) => {
        const line = lines.find(({ id }) => Number(id) === index + 1);
        // When the server chooses a full scan, EXPLAIN reports the whole table's rows and not the range's.
        return this.estimates && /^(index|ALL)$/.test(line?.type ?? '')
          ? this.estimates.ofScan
          : Number(line?.rows ?? 0);
      });
    });
  }

  /** Sends probes in batches, and shrinks the batches whenever a statement times out. */
  private async batched<Result>(probes: string[], ask: (batch: string[]) => Promise<Result[]>): Promise<Result[]> {
    const results: Result[] = [];
    while (results.length < probes.length) {
      const batch = probes.slice(results.length, results.length + this.perStatement);
      try {
        results.push(...(await ask(batch)));
      } catch (error) {
        if (!isStatementTimeout(error) || batch.length === 1) throw error;
        this.perStatement = Math.ceil(batch.length / 4);
      }
    }
    this.probes += probes.length;
    return results;
  }
}

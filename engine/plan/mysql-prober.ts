import type { Key } from '../../contract/manifest.ts';
import { quoteName } from '../../contract/names.ts';
import { typeOf } from '../columns/types.ts';
import { firstOutOfOrder } from '../mysql/boundaries.ts';
import { isStatementTimeout } from '../mysql/errors.ts';
import type { Session } from '../mysql/session.ts';
import { quoteTable } from '../mysql/sql.ts';
import { allOf, type Bounds, type KeyColumn, type TableKey } from '../mysql/table-key.ts';
import { Estimates } from './estimates.ts';
import type { Guess, Point } from './guess.ts';
import type { Estimate, Prober, Sample } from './prober.ts';

const sampleRows = 32;
/** InnoDB's record header, transaction id and undo pointer. */
const rowOverhead = 18;

/** Text as a value of the column. A character that the column cannot hold becomes `?`, which only spoils a guess. */
const textLiteral = ({ schema }: KeyColumn, text: string): string =>
  `CONVERT(_utf8mb4 x'${Buffer.from(text).toString('hex')}' USING ${schema.charset}) COLLATE ${schema.collation}`;

/** Probes go many to a statement, joined by UNION ALL: one round trip, and one view of the table for the seeks. */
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
    const fixed = table.columns.reduce((sum, column) => sum + (typeOf(column).width || 1), rowOverhead);
    const lengths = ['0', ...varying.map((column) => `LENGTH(${quoteName(column.name)})`)];
    this.probes++;
    const rows = await this.session.query(`SELECT ${lengths.join(', ')} FROM ${this.key.from} LIMIT ${sampleRows}`);
    const rowBytes = fixed + rows.flat().reduce((sum, length) => sum + Number(length), 0) / (rows.length || 1);
    // The row count that caps estimates is the live one, which only EXPLAIN shows.
    const [tableRows] = rows.length < sampleRows ? [rows.length] : await this.explain(['TRUE']);
    this.estimates = new Estimates(tableRows!, rowBytes, table.engine === 'InnoDB');
    return { allRows: rows.length < sampleRows ? rows.length : undefined, rowBytes };
  }

  async firstKey(): Promise<Point | undefined> {
    return (await this.points(['TRUE'], false))[0];
  }

  lastKeys(ranges: Bounds[]): Promise<(Point | undefined)[]> {
    if (this.key.prefixColumn) return this.lastByHandler(ranges);
    return this.points(
      ranges.map((bounds) => this.key.between(bounds)),
      true,
    );
  }

  seek(guesses: { bounds: Bounds; guess: Guess }[]): Promise<(Point | undefined)[]> {
    const conditions = guesses.map(({ bounds, guess }) => allOf(this.past(guess), this.key.between(bounds)));
    return this.points(conditions, false);
  }

  async estimate(ranges: Bounds[]): Promise<Estimate[]> {
    const estimates = this.estimates!;
    const stretches = ranges.map((bounds) =>
      estimates.capIsLow ? this.key.stretches(bounds) : [this.key.between(bounds)],
    );
    const conditions = stretches.flat();
    const read = (await this.explain(conditions)).map((answer) => estimates.read(answer));
    // A low cap can be a true answer too; at 1 it is even the answer for no rows. Looking a little past it tells which.
    const doubtful = estimates.cap < sampleRows ? [...read.keys()].filter((index) => read[index]!.saturated) : [];
    const beyond = await this.union(
      doubtful.map((index) => `1 FROM ${this.key.from} WHERE ${conditions[index]} LIMIT ${estimates.cap}, 1`),
    );
    doubtful.forEach((index, at) => beyond[at] ?? (read[index] = { rows: estimates.cap, saturated: false }));

    let next = 0;
    return stretches.map(({ length }) =>
      read.slice(next, (next += length)).reduce((sum, { rows, saturated }) => ({
        rows: sum.rows + rows,
        saturated: sum.saturated || saturated,
      })),
    );
  }

  async weigh(column: number, characters: string[]): Promise<string[]> {
    const weights: string[] = [];
    for (let start = 0; start < characters.length; start += 1000) {
      const list = characters
        .slice(start, start + 1000)
        .map((character) => `HEX(WEIGHT_STRING(${textLiteral(this.key.columns[column]!, character)})) AS w`);
      const [row] = await this.session.query(`SELECT ${list.join(', ')}`);
      weights.push(...row!.map((weight) => weight ?? ''));
    }
    return weights;
  }

  firstOutOfOrder(keys: Key[]): Promise<number | undefined> {
    return firstOutOfOrder(this.session, this.key, keys);
  }

  private past(guess: Guess): string {
    if ('exactly' in guess) return this.key.compare('>=', guess.exactly);
    const column = this.key.columns[guess.leading.length]!;
    const { quoted, rule, descending } = column;
    const operator = descending ? '<' : '>=';
    return allOf(
      ...this.key.equal(guess.leading),
      guess.isText
        ? `${quoted} ${operator} ${textLiteral(column, guess.value)}`
        : rule.compare(quoted, operator, guess.value),
    );
  }

  /** The first key, or the last, that meets each condition. */
  private async points(conditions: string[], backwards: boolean): Promise<(Point | undefined)[]> {
    const { columns, from } = this.key;
    const values = columns.map(({ quoted, prefix }) => (prefix ? `LEFT(${quoted}, ${prefix})` : quoted));
    const list = [
      ...columns.map(({ rule }, index) => rule.select(values[index]!)),
      ...columns.map(({ rule }, index) => (rule.kind === 'text' ? `CONVERT(${values[index]} USING utf8mb4)` : "''")),
    ].map((expression, index) => `${expression} AS \`rangesnap ${index}\``);
    const order = this.key.orderBy(backwards);
    const rows = await this.union(
      conditions.map((where) => `${list.join(', ')} FROM ${from} WHERE ${where} ${order} LIMIT 1`),
    );
    return rows.map((row) => row && { key: row.slice(0, columns.length), texts: row.slice(columns.length) });
  }

  /** Runs SELECTs, given without that word, that return at most one row each. */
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
      const selects = batch.map((where) => `(SELECT 1 FROM ${this.key.from} WHERE ${where})`);
      // Always a union: for a lone SELECT with FORCE INDEX, MySQL skips the estimate and says 1.
      const union = [...selects, '(SELECT 1)'].join(' UNION ALL ');
      const lines = await this.session.queryNamed(`EXPLAIN FORMAT=TRADITIONAL ${union}`);
      return batch.map((_, index) => Number(lines.find(({ id }) => Number(id) === index + 1)?.rows ?? 0));
    });
  }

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

  /** No SELECT reads a prefix index backwards, but HANDLER does. Its values are good enough to guess from. */
  private async lastByHandler(ranges: Bounds[]): Promise<(Point | undefined)[]> {
    const { columns, table } = this.key;
    const points: (Point | undefined)[] = [];
    for (const { to } of ranges) {
      this.probes++;
      const place = to ? `< (${to.map((value, index) => columns[index]!.rule.literal(value)).join(', ')})` : 'LAST';
      await this.session.query(`HANDLER ${quoteTable(table)} OPEN AS probed`);
      const { names, rows } = await this.session.queryBytes(
        `HANDLER probed READ ${quoteName(table.key!.index)} ${place}`,
      );
      await this.session.query('HANDLER probed CLOSE');
      const values = columns.map(({ schema }) => rows[0]?.[names.indexOf(schema.name)]);
      points.push(values.every(Boolean) ? await this.pointOf(values as Buffer[]) : undefined);
    }
    return points;
  }

  private async pointOf(values: Buffer[]): Promise<Point | undefined> {
    const { columns } = this.key;
    const texts = columns.map(({ prefix }, index) => [...values[index]!.toString()].slice(0, prefix).join(''));
    const list = columns.map((column, index) => {
      const { rule, prefix, schema } = column;
      if (rule.kind === 'text') return rule.select(textLiteral(column, texts[index]!));
      const hex = `x'${values[index]!.subarray(0, prefix).toString('hex')}'`;
      if (rule.kind === 'bytes') return rule.select(hex);
      // These two come as a label or as bits, and only their rows give the number.
      return /^(enum|bit)/.test(schema.type) ? 'NULL' : hex;
    });
    const [key] = await this.session.query(`SELECT ${list.join(', ')}`);
    return key!.includes(null) ? undefined : { key: key as Key, texts };
  }
}

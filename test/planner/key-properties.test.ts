import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { boundsOfRange } from '../../engine/mysql/table-key.ts';
import { effort, insertInto, keyColumns, rowsOf, seed } from '../support/arbitrary.ts';
import { database, sql } from '../support/mysql.ts';
import { inSession, planAndCount } from '../support/plan.ts';

const keyPart = fc.record({ column: keyColumns, descending: fc.boolean(), prefix: fc.constantFrom(0, 0, 0, 2, 4) });

const tables = fc.array(keyPart, { minLength: 1, maxLength: 3 }).chain((parts) => {
  const columns = parts.map(({ column }, index) => `k${index} ${column.type} NOT NULL`);
  const key = parts.map(({ column, descending, prefix }, index) => {
    return `k${index}${prefix && /CHAR|BINARY/.test(column.type) ? `(${prefix})` : ''}${descending ? ' DESC' : ''}`;
  });
  const create = `CREATE TABLE t (${columns.join(', ')}, n INT, PRIMARY KEY (${key.join(', ')}))`;
  return rowsOf(
    parts.map(({ column }) => column),
    60,
  ).map(
    (rows) =>
      `${create}; ${insertInto(
        't',
        rows.map((row, n) => [...row, n]),
      )}`,
  );
});

const budgets = fc.oneof(fc.constant(undefined), fc.constant(undefined), fc.nat(60));

test(
  'every row falls in exactly one range, and each range is read by its index with no sort',
  async () => {
    const db = await database('DO 0');
    let split = 0;
    const property = fc.asyncProperty(
      tables,
      fc.integer({ min: 2, max: 12 }),
      budgets,
      async (table, ranges, probeBudget) => {
        await sql(`USE ${db}; DROP TABLE IF EXISTS t; ${table}`);
        const plan = await planAndCount(db, { ranges, probeBudget });
        const { key } = plan;
        expect(plan.probes).toBeLessThanOrEqual(probeBudget ?? 50 * ranges);
        if (plan.ranges.length > 1) split++;

        await inSession(async (session) => {
          const found = [];
          for (const index of plan.ranges.keys()) {
            const select = `SELECT n FROM ${key.from} WHERE ${key.within(boundsOfRange(plan, index))} ${key.ordered ? key.orderBy() : ''}`;
            found.push(...(await session.query(select)).flat());
            if (plan.ranges.length === 1) continue;
            const [how] = await session.queryNamed(`EXPLAIN FORMAT=TRADITIONAL ${select}`);
            expect(how.Extra ?? '').not.toContain('filesort');
            // The docs name prefix keys as the exception.
            if (key.ordered) expect(how.key).toBe('PRIMARY');
          }
          expect(found.sort()).toEqual((await session.query(`SELECT n FROM ${db}.t`)).flat().sort());
          if (!key.ordered) return;

          // A read that stops after any row must go on with the next.
          const list = key.columns.map(({ rule, quoted }) => rule.select(quoted)).join(', ');
          const ordered = await session.query(`SELECT n, ${list} FROM ${key.from} ${key.orderBy()}`);
          const nexts = ordered.map(
            ([, ...last]) => `(SELECT n FROM ${key.from} WHERE ${key.compare('>', last)} ${key.orderBy()} LIMIT 1)`,
          );
          const [following = []] = nexts.length > 0 ? await session.query(`SELECT ${nexts.join(', ')}`) : [];
          expect(following).toEqual(ordered.map((_, index) => ordered[index + 1]?.[0] ?? null));
        });
      },
    );
    await fc.assert(property, { seed, numRuns: 120 * effort, endOnFailure: true });
    expect(split).toBeGreaterThan(60 * effort);
  },
  180_000 * effort,
);

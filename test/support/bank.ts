import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { connect, database } from './mysql.ts';
import { duck, findTable, localCopy } from './read-back.ts';
import { until } from './stack.ts';

const books = ['checking', 'savings'];
const [writers, accountsEach, opening] = [3, 300, 1000];

/** Seeded numbers below a limit. */
export function dice(seed) {
  const numbers = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 4093 });
  let next = 0;
  return (limit) => (numbers[next % numbers.length] + Math.floor(next++ / numbers.length)) % limit;
}

/**
 * Two tables between which writers move money, while they open, close and rename accounts. Each transaction ends by
 * taking the next number from a clock, so the writers' own journal gives the state after any number of commits.
 */
export async function openBank(seed, url, pauseMs = 20) {
  const roll = dice(seed);
  let serial = 0;
  const newName = () => `${(36 ** 3 + roll(35 * 36 ** 3)).toString(36)}-n${serial++}`;
  const owned = Array.from({ length: writers }, () =>
    books.map(() => new Map(Array.from({ length: accountsEach }, () => [newName(), opening]))),
  );
  const first = books.map((_, book) => owned.flatMap((own) => [...own[book]]));
  const create = (
    name,
    book,
  ) => `CREATE TABLE ${name} (name VARCHAR(20) COLLATE utf8mb4_unicode_520_ci PRIMARY KEY, money INT NOT NULL);
    INSERT INTO ${name} VALUES ${first[book].map(([key, money]) => `('${key}', ${money})`)}; ANALYZE TABLE ${name};`;
  const db = await database(
    `${books.map(create).join('')} CREATE TABLE clock (id INT PRIMARY KEY, now INT); INSERT INTO clock VALUES (1, 0)`,
    url,
  );
  /** By commit: for each account that it changed, its book, its name, and its money or nothing. */
  const journal = [];

  function transaction(own) {
    const [statements, entries] = [[], []];
    const set = (book, name, money, statement) => {
      entries.push([book, name, money]);
      if (money === undefined) own[book].delete(name);
      else own[book].set(name, money);
      if (statement) statements.push(statement.replace('$', `${db}.${books[book]}`));
    };
    const pick = (book) => [...own[book]][roll(own[book].size)];
    const from = roll(2);
    const [[payer, held], [payee, has]] = [pick(from), pick(1 - from)];
    const kind = roll(6);
    const amount = kind === 0 ? held : 1 + roll(50);
    if (kind === 0) set(from, payer, undefined, `DELETE FROM $ WHERE name = '${payer}'`);
    else set(from, payer, held - amount, `UPDATE $ SET money = money - ${amount} WHERE name = '${payer}'`);
    if (kind === 1) {
      const name = newName();
      set(1 - from, name, amount, `INSERT INTO $ VALUES ('${name}', ${amount})`);
    } else {
      const otherCase = payee === payee.toLowerCase() ? payee.toUpperCase() : payee.toLowerCase();
      const name = kind === 2 ? newName() : kind === 3 ? otherCase : payee;
      set(1 - from, payee, undefined);
      set(
        1 - from,
        name,
        has + amount,
        `UPDATE $ SET name = '${name}', money = money + ${amount} WHERE name = '${payee}'`,
      );
    }
    return { statements, entries };
  }

  let [isOpen, hurryTo] = [true, 0];
  const writing = owned.map(async (own) => {
    const connection = await connect(url);
    await connection.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
    for (; isOpen; await sleep(journal.length < hurryTo ? 0 : pauseMs)) {
      const { statements, entries } = transaction(own);
      const [results] = await connection.query(
        `BEGIN; ${statements.join(';')}; UPDATE ${db}.clock SET now = now + 1; SELECT now FROM ${db}.clock; COMMIT`,
      );
      journal[Number(results.at(-2)[0][0])] = entries;
    }
    await connection.end();
  });

  return {
    db,
    total: books.length * writers * accountsEach * opening,
    commits: () => journal.length,
    /** Returns after this many more commits, which the writers make without pausing. */
    hurry(commits) {
      hurryTo = journal.length + commits;
      return until(`${commits} commits`, () => journal.length >= hurryTo);
    },
    close: () => ((isOpen = false), Promise.all(writing)),
    /** What a snapshot holds, and what the journal gives for the commit that its clock shows. */
    async audit(snapshot) {
      const folder = await localCopy(snapshot);
      return this.auditBy((table) => duck(`SELECT * FROM read_parquet(${findTable(folder, db, table).glob})`));
    },
    /** The same, given what reads a table's rows. */
    async auditBy(read) {
      const [[, now]] = await read('clock');
      const state = first.map((accounts) => new Map(accounts));
      while (Array.from({ length: now }, (_, commit) => journal[commit + 1]).includes(undefined)) await sleep(10);
      for (const [book, name, money] of journal.slice(1, now + 1).flat()) {
        if (money === undefined) state[book].delete(name);
        else state[book].set(name, money);
      }
      const found = [await read(books[0]), await read(books[1])].map((rows) => rows.sort());
      const total = found.flat().reduce((sum, [, money]) => sum + money, 0);
      return { now, found, total, expected: state.map((accounts) => [...accounts].sort()) };
    },
  };
}

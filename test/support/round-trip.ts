import { randomBytes } from 'node:crypto';
import { expect } from '@jest/globals';
import { makeId } from '../../contract/names.ts';
import { createObjects } from '../../engine/restore/create-objects.ts';
import { keepMatching, swapIn, verifyRestore } from '../../engine/restore/finish.ts';
import { inspectRestore } from '../../engine/restore/inspect-restore.ts';
import { JobLoad } from '../../engine/restore/load-job.ts';
import { prepareRestore } from '../../engine/restore/prepare.ts';
import { control, inRestore } from '../../engine/restore/restore-run.ts';
import { scope } from './engine.ts';
import { quote, sql } from './mysql.ts';

const ignore = () => {};

/** The steps of a restore called one by one, without Temporal. This inspects and prepares. */
export async function beginRestore(input, memory = 2 ** 28) {
  const id = makeId(new Date(), randomBytes(3).toString('hex'));
  const { ref, result, isFiltered } = await inspectRestore(input, id, scope);
  const step = (work, report = ignore) => inRestore(ref, scope, control, (run) => work(run, report));
  const jobs = (await step(prepareRestore))?.firstJobs ?? [];
  const restore = {
    ref,
    result,
    jobs,
    step,
    loadJob: (job) => inRestore(ref, scope, `job ${job.index}`, (run) => new JobLoad(run, job, memory).load()),
    async load() {
      for (const job of jobs) await restore.loadJob(job);
    },
    async finish() {
      result.notes.push(...(await step(verifyRestore)));
      if (isFiltered) Object.assign(result, await step(keepMatching));
      if (!result.rehearsed) await step(swapIn);
      if ((result.objects || result.accounts) && !result.rehearsed) {
        const { notes, failures } = await step(createObjects);
        result.notes.push(...notes);
        if (failures.length > 0) result.failures = failures;
      }
      await step((run) => run.staging.drop());
    },
  };
  return restore;
}

export async function restoreSnapshot(input, memory) {
  const restore = await beginRestore(input, memory);
  await restore.load();
  await restore.finish();
  return restore.result;
}

const defaults = "SET time_zone = '+00:00', sql_mode = '', sql_select_limit = 18446744073709551615";

/** Every value of a table as the bytes that the server holds, with rows sorted. None of the product's code takes part. */
export async function storedBytes(url, database, table, leftOut = []) {
  const from = `${quote(database)}.${quote(table)}`;
  const list = (await sql(`${defaults}; SHOW COLUMNS FROM ${from}`, url)).map(([name, type]) => {
    const column = quote(name);
    if (leftOut.includes(name)) return '0';
    // Their text would hide bits, or which of two equal labels it is.
    if (/^(float|double)/.test(type)) return `${column} * 1e0`;
    if (/^(enum|set)/.test(type)) return `CAST(${column} AS UNSIGNED)`;
    const bytes = `CAST(${column} AS BINARY)`;
    return `IF(LENGTH(${bytes}) > 200, SHA2(${bytes}, 256), HEX(${bytes}))`;
  });
  const aliased = list.map((expression, index) => `${expression} AS c${index}`).join(', ');
  return (await sql(`${defaults}; SELECT ${aliased} FROM ${from}`, url)).map((row) => JSON.stringify(row)).sort();
}

/** A table's definition. A column's CHARACTER SET is left out where the table's implies it, as only a reload prints it, and so is an old format's mark. */
export async function definition(url, database, table) {
  const [[, create]] = await sql(`${defaults}; SHOW CREATE TABLE ${quote(database)}.${quote(table)}`, url);
  return create.replace(/ CHARACTER SET \w+(?= COLLATE)| \/\* mariadb-5\.3 \*\//g, '');
}

export const tablesOf = async (url, database) => (await sql(`SHOW TABLES IN ${quote(database)}`, url)).flat();

/** Expects two databases to have the same tables, with the same definitions and the same bytes. */
export async function expectSameDatabase([fromUrl, from], [toUrl, to]) {
  const tables = await tablesOf(fromUrl, from);
  expect(await tablesOf(toUrl, to)).toEqual(tables);
  for (const table of tables) {
    expect(await definition(toUrl, to, table)).toBe(await definition(fromUrl, from, table));
    const [actual, expected] = [await storedBytes(toUrl, to, table), await storedBytes(fromUrl, from, table)];
    const first = expected.findIndex((row, index) => row !== actual[index]);
    expect([table, actual.length, actual[first]]).toEqual([table, expected.length, expected[first]]);
  }
}

import { readdirSync, readFileSync } from 'node:fs';
import { copiedRun, takeRefresh, takeSnapshot } from './engine.ts';
import { database, sql } from './mysql.ts';
import { expectSameRows } from './read-back.ts';
import { tablesOf } from './round-trip.ts';
import { tempDir } from './stack.ts';

/**
 * The awkward tables of test/cases. A file's first line gives the right result, `-- server: X` asks for `SET GLOBAL X`
 * while rangesnap runs, and the statements after `-- then` are changes to make during a run.
 */
export const cases = readdirSync('test/cases').map((file) => {
  const text = readFileSync(`test/cases/${file}`, 'utf8');
  const [setup, changes] = text.split(/^-- then\n/m);
  const globals = [...text.matchAll(/^-- server: (.*)$/gm)].map((match) => match[1]);
  return { name: file.replace('.sql', ''), setup, changes, globals };
});

export async function withGlobals(url, settings, work) {
  for (const setting of settings) await sql(`SET GLOBAL ${setting}`, url);
  try {
    return await work();
  } finally {
    for (const setting of settings) await sql(`SET GLOBAL ${setting.split('=')[0]} = DEFAULT`, url);
  }
}

/** Makes a case's changes between copy and seal, of one range and of many, and between a snapshot and its refresh. */
export async function checkChanges(source, { setup, changes, globals }) {
  const [db, to] = [await database(setup, source), tempDir()];
  const results = await withGlobals(source, globals, async () => {
    await takeSnapshot({ tables: [db], to, ranges: 2, minRangeRows: 1 });
    const runs = [await copiedRun({ tables: [db] }), await copiedRun({ tables: [db], ranges: 16, minRangeRows: 1 })];
    await sql(`USE ${db}; ${changes}`, source);
    return [await runs[0].finish(), await runs[1].finish(), await takeRefresh({ destination: to })];
  });
  for (const table of await tablesOf(source, db)) {
    for (const { url } of results) await expectSameRows(url, db, table, source);
  }
}

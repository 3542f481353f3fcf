import { readdirSync, readFileSync } from 'node:fs';
import { sql } from './mysql.ts';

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

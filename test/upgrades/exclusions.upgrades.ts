import { expect, test } from '@jest/globals';
import { releasedCommand } from '../../dist/dev/release.js';
import { start } from '../support/cli.ts';
import { takeRefresh } from '../support/engine.ts';
import { database, sql } from '../support/mysql.ts';
import { duck, findTable } from '../support/read-back.ts';
import { tempDir, unique, until } from '../support/stack.ts';

test("the first release's base keeps its exclusions through a rename, and it opens the refresh", async () => {
  const launch = (...args) => start(process.execPath, [releasedCommand('cda0285'), ...args]);
  const released = (...args) => launch(...args).done;
  const db = await database(`CREATE TABLE tokens (token TEXT);
    CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(9), low VARCHAR(9) AS (LOWER(email)));
    INSERT INTO users (id, email) VALUES (1, 'hush')`);
  const destination = tempDir();
  const flags = ['--to', destination, '--exclude', `${db}.tokens`, '--exclude-column', 'users.email'];
  const queue = ['--task-queue', unique('queue')];
  const worker = launch('worker', ...queue, '--allow', destination);
  try {
    await until('the released worker', () => worker.output.stderr.includes('Worker ready'));
    expect(await released('snapshot', db, ...flags, ...queue)).toMatchObject({ code: 0 });
  } finally {
    worker.child.kill('SIGKILL');
  }
  await expect(takeRefresh({ destination })).rejects.toThrow(`${db}.users.low`);

  await sql(`USE ${db}; ALTER TABLE users DROP low; ALTER TABLE users RENAME COLUMN email TO mail;
    ALTER TABLE users ADD low VARCHAR(9) AS (LOWER(mail));
    RENAME TABLE tokens TO kept`);
  await expect(takeRefresh({ destination })).rejects.toThrow(/(?=.*users\.mail)(?=.*kept\.token)/);
  const { url } = await takeRefresh({ destination, exclude: [`${db}.kept`], excludeColumn: ['mail', 'low'] });
  expect(await duck(`FROM ${findTable(url, db, 'users').glob}`)).toEqual([[1]]);
  expect((await released('verify', url, '--deep')).code).toBe(0);
});

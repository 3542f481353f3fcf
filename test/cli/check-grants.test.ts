import { expect, test } from '@jest/globals';
import { rangesnap } from '../support/cli.ts';
import { database, sql } from '../support/mysql.ts';
import { tempDir, unique } from '../support/stack.ts';
import { newUser } from '../support/users.ts';

test('check prints every missing grant in one round, in lines that fit 80 columns', async () => {
  const hidden = await database('CREATE TABLE t (id INT PRIMARY KEY)');
  const db = await database(`CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT, n INT);
    CREATE TABLE parent (id INT PRIMARY KEY);
    CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)`);
  const { url } = await newUser([`SELECT (id) ON ${db}.b`, `SELECT ON ${db}.child`]);
  const args = ['check', hidden, `${db}.a`, `${db}.b`, `${db}.child`, '--to', tempDir(), '--task-queue', unique('q')];
  const check = () => rangesnap(args, { env: { RANGESNAP_SOURCE: url } });

  const before = await check();
  expect(before.code).toBe(2);
  // A path is one word.
  expect(before.stdout.split('\n').filter((line) => line.length > 80 && !line.includes('/'))).toEqual([]);
  await sql(before.stdout.match(/^ +GRANT .*;$/gm).join(''));
  const after = await check();
  expect(after.stdout).not.toContain('GRANT');
  expect(after).toMatchObject({ code: 0, stdout: expect.stringMatching(/^ok +grants +4 tables/m) });
});

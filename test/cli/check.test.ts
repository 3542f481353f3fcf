import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { freePorts } from '../../dist/workers/server-process.js';
import { rangesnap } from '../support/cli.ts';
import { orders, sql } from '../support/mysql.ts';
import { tempDir, unique } from '../support/stack.ts';
import { grantIn, newUser } from '../support/users.ts';

test.each([
  ['one table, of which the user may read one column', (db) => [`${db}.t`, [`SELECT (id) ON ${db}.t`]]],
  ['a database, of which the user may read one table', (db) => [db, [`SELECT ON ${db}.t`]]],
  ['a database that the user cannot see', (db) => [db, []]],
  ['a table that the user cannot see', (db) => [`${db}.t`, []]],
])('for %s, check prints a GRANT that works', async (_, arrange) => {
  const [tables, grants] = arrange(await orders(1));
  const [to, file] = [tempDir(), join(tempDir(), 'source')];
  writeFileSync(file, `${(await newUser(grants)).url}\n`);
  const env = { RANGESNAP_SOURCE: undefined, RANGESNAP_SOURCE_FILE: file };
  const check = () => rangesnap(['check', tables, '--to', to, '--task-queue', unique('queue')], { env });

  const before = await check();
  expect(before).toMatchObject({ code: 2, stdout: expect.stringMatching(/^failed +grants .*(\n .*)*GRANT SELECT/m) });
  await sql(grantIn(before.stdout));
  const after = await check();
  expect(after.stdout).toMatch(
    /^ok +source .*\nok +grants +1 table.*\nwarning +log .*GRANT REPLICATION.*\nok +destination .*\nwarning +temporal +No worker/s,
  );
  expect(after.code).toBe(0);
  await sql(grantIn(after.stdout));
  expect((await check()).stdout).toMatch(/^ok +log +usable, kept for 30d.$/m);
  expect(readdirSync(to, { recursive: true })).toEqual(['_work']);
});

test('check reports every setting that is wrong, not only the first', async () => {
  const file = join(tempDir(), 'file');
  writeFileSync(file, '');
  const env = { RANGESNAP_SOURCE: undefined, TEMPORAL_ADDRESS: `127.0.0.1:${(await freePorts(1))[0]}` };
  const { code, json } = await rangesnap(['check', 'shop', '--to', file, '--json'], { env });
  const failed = (name, text) => ({ name, status: 'failed', message: expect.stringContaining(text) });
  expect(json).toEqual({
    ok: false,
    checks: [
      failed('source', 'RANGESNAP_SOURCE is not set'),
      failed('destination', 'must be writable'),
      failed('temporal', 'TEMPORAL_ADDRESS'),
    ],
  });
  expect(code).toBe(2);
});

test('check exits with 1, and not as bad usage, if the source is only down', async () => {
  const [port] = await freePorts(1);
  const env = { RANGESNAP_SOURCE: `mysql://user:password@127.0.0.1:${port}` };
  expect(await rangesnap(['check', 'shop', '--to', tempDir()], { env })).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('Cannot reach MySQL'),
  });
});

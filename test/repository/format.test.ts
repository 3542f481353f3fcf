import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { rangesnapJson } from '../support/cli.ts';
import { database, sourceUrl } from '../support/mysql.ts';
import { expectSameDatabase, restoreSnapshot } from '../support/round-trip.ts';
import { tempDir, unique } from '../support/stack.ts';

process.env.RANGESNAP_TARGET = sourceUrl;

// A snapshot that a release stored must open, whole, in every later one. So a fixture is never made anew.
test.each(readdirSync('test/fixtures').filter((name) => !name.endsWith('.sql')))(
  '%s verifies and restores',
  async (name) => {
    const [destination, restored] = [tempDir(), unique('db')];
    cpSync(`test/fixtures/${name}`, destination, { recursive: true });
    const { url, ok, strays } = await rangesnapJson(['verify', destination, '--deep']);
    expect({ ok, strays }).toEqual({ ok: true, strays: [] });

    await restoreSnapshot({ snapshot: url, rename: [`fixture=${restored}`] });
    const expected = await database(readFileSync(`test/fixtures/${name}.sql`, 'utf8'));
    await expectSameDatabase([sourceUrl, expected], [sourceUrl, restored]);
  },
);

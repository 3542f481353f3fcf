import { expect } from '@jest/globals';
import { stringEquality } from '../../engine/columns/equality.ts';
import { seq, sql } from './mysql.ts';

/** Expects that under no collation which is matched without the server does it equate texts that `fold` keeps apart. */
export async function checkCollations(url) {
  const all = await sql(
    `SELECT COLLATION_NAME, CHARACTER_SET_NAME FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY`,
    url,
  );
  const named = all.map(([name, charset]) => [name.startsWith('uca') ? `${charset}_${name}` : name, charset]);
  const matched = named.filter(([name, charset]) => charset !== 'binary' && stringEquality(name));
  expect(matched.length).toBeGreaterThan(10);
  // Every printable text of up to two characters, which is as long as a contraction among them could be.
  const texts = `SELECT IF(i < 9025, CHAR(32 + i % 95, 32 + i DIV 95), IF(i = 9120, '', CHAR(32 + i % 95))) AS bytes FROM ${seq(9121)}`;
  for (const [name, charset] of matched) {
    const groups = await sql(
      `SELECT GROUP_CONCAT(HEX(bytes)) FROM (${texts}) texts GROUP BY CONVERT(bytes USING ${charset}) COLLATE ${name} HAVING COUNT(*) > 1`,
      url,
    );
    const { fold } = stringEquality(name);
    const foldsOf = ([group]) =>
      new Set(group.split(',').map((hex) => fold(Buffer.from(hex, 'hex').toString('latin1'))));
    expect([name, groups.filter((group) => foldsOf(group).size > 1)]).toEqual([name, []]);
  }
}

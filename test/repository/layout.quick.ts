import { expect, test } from '@jest/globals';
import { escapeName } from '../../engine/repository/layout.ts';

test('escaped names never collide, leave their folder, hide from Spark or outgrow a file name', () => {
  const long = ['中'.repeat(63) + 'a', '中'.repeat(63) + 'b'];
  const names = [
    'in/out',
    'in%2Fout',
    'in@2fout',
    '..',
    '.',
    '_tmp',
    '@5ftmp',
    'a_b',
    'größe',
    'a.json',
    'a b',
    ...long,
  ];
  const escaped = names.map(escapeName);
  expect(new Set(escaped).size).toBe(names.length);
  for (const name of escaped) expect(name).toMatch(/^[A-Za-z0-9@-][\w@-]{0,199}$/);
  expect(escapeName('order_lines-2')).toBe('order_lines-2');
});

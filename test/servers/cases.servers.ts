import { afterAll, beforeAll, describe, test } from '@jest/globals';
import { serverProgram } from '../../dist/dev/tools.js';
import { casesFor, checkCase } from '../support/cases.ts';
import { ownMysql, withoutTls } from '../support/mysql.ts';

describe.each([
  ['mariadb', 'mariadb', ['--log-bin=binlog', '--binlog-format=ROW']],
  ['lower', 'mysql-8.4', ['--lower-case-table-names=1']],
])('the cases that need %s', (needs, flavour, args) => {
  let source, target;
  beforeAll(async () => {
    // Two that initialize at once remove each other's temporary files.
    source = await ownMysql({ args, program: serverProgram(flavour), durability: 'none' });
    target = await ownMysql({ args, program: serverProgram(flavour), durability: 'none' });
    Object.assign(process.env, { RANGESNAP_SOURCE: withoutTls(source.url), RANGESNAP_TARGET: withoutTls(target.url) });
  });
  afterAll(() => Promise.all([source?.stop(), target?.stop()]));

  test.each(casesFor(needs))('$name', (one) => checkCase(source.url, target.url, one));
  test.each(casesFor(needs))('$name, in a mirror', (one) => checkCase(source.url, target.url, one, 'mirror'));
});

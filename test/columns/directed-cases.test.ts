import { afterAll, beforeAll, test } from '@jest/globals';
import { casesFor, checkCase } from '../support/cases.ts';
import { borrowMysql, sql, withoutTls } from '../support/mysql.ts';

let source, target;
beforeAll(async () => {
  [source, target] = await Promise.all([borrowMysql(), borrowMysql()]);
  Object.assign(process.env, { RANGESNAP_SOURCE: withoutTls(source.url), RANGESNAP_TARGET: withoutTls(target.url) });
  await sql('SET GLOBAL local_infile = ON', target.url);
});
afterAll(() => Promise.all([source?.stop(), target?.stop()]));

test.each(casesFor())('$name', (one) => checkCase(source.url, target.url, one));

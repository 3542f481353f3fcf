import { afterAll, beforeAll, test } from '@jest/globals';
import { cases, casesFor, checkCase } from '../support/cases.ts';
import { borrowMysql, withoutTls } from '../support/mysql.ts';

// Some cases change global settings, so they have servers to themselves.
let source, target;
beforeAll(async () => {
  [source, target] = await Promise.all([borrowMysql(), borrowMysql()]);
  Object.assign(process.env, { RANGESNAP_SOURCE: withoutTls(source.url), RANGESNAP_TARGET: withoutTls(target.url) });
});
afterAll(() => Promise.all([source?.stop(), target?.stop()]));

test.each([...cases, ...casesFor()])(
  '$name: pyiceberg reads from a mirror what MySQL holds, and so does a restore',
  (one) => checkCase(source.url, target.url, one, 'mirror'),
);

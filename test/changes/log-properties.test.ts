import { test } from '@jest/globals';
import { effort } from '../support/arbitrary.ts';
import { checkLoggedKeys } from '../support/log-properties.ts';
import { sourceUrl } from '../support/mysql.ts';

test(
  'the keys decoded from the log are those that SELECT returns, and a seal by those keys gives the table',
  () => checkLoggedKeys(sourceUrl, 40 * effort),
  180_000 * effort,
);

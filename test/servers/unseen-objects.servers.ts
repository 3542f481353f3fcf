import { test } from '@jest/globals';
import { serverProgram } from '../../dist/dev/tools.js';
import { ownMysql } from '../support/mysql.ts';
import { expectUnseenObjectsNoted } from '../support/unseen-objects.ts';

test.each(['mariadb', 'mysql-8.0'])('%s: objects that the user may not see are noted', async (flavour) => {
  const server = await ownMysql(['--log-bin=binlog', '--binlog-format=ROW', '--server-id=1'], serverProgram(flavour));
  await expectUnseenObjectsNoted(server.url).finally(() => server.stop());
});

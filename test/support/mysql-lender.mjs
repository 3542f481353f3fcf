import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { rootUrl, runSql, startMysql } from '../../dist/dev/mysql-server.js';
import { freePorts } from '../../dist/workers/server-process.js';

const settingsOf = async (url) =>
  new Map((await runSql(url, 'SHOW GLOBAL VARIABLES')).map((row) => [row.Variable_name, row.Value]));

/** Undoes what a borrower did, and rejects if a setting stays changed. */
async function reset({ url, settings }) {
  const databases = await runSql(
    url,
    `SELECT sys.quote_identifier(SCHEMA_NAME) AS name FROM information_schema.SCHEMATA
     WHERE SCHEMA_NAME NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')`,
  );
  await runSql(
    url,
    `STOP REPLICA; RESET REPLICA ALL; SET GLOBAL local_infile = DEFAULT, SESSION foreign_key_checks = 0, lock_wait_timeout = 5;
     ${databases.map(({ name }) => `DROP DATABASE ${name};`).join('')} RESET BINARY LOGS AND GTIDS`,
  );
  const spaces = await runSql(
    url,
    `SELECT sys.quote_identifier(NAME) AS name FROM information_schema.INNODB_TABLESPACES
     WHERE SPACE_TYPE = 'General' AND NAME <> 'mysql'`,
  );
  for (const { name } of spaces) await runSql(url, `DROP TABLESPACE ${name}`);
  for (const [name, value] of await settingsOf(url)) {
    if (value !== settings.get(name)) throw new Error(`${name} was left changed`);
  }
}

/**
 * Lends a MySQL to each connection to its socket, until that closes. It starts one only when all are lent, so no
 * borrower waits for another.
 */
export async function startLender(parent) {
  const [running, returned] = [[], []];
  let serverId = 1;

  async function startSpare() {
    const [folder, args] = [join(parent, `spare-${process.pid}-${++serverId}`), [`--server-id=${serverId}`]];
    const [port] = await freePorts(1);
    const server = await startMysql({ folder, port, args, durability: 'none' });
    running.push(server);
    return { ...server, port, url: rootUrl(port), settings: await settingsOf(rootUrl(port)) };
  }

  async function take() {
    const spare = returned.pop();
    if (!spare) return startSpare();
    return reset(spare).then(
      () => spare,
      () => spare.stop().then(take),
    );
  }

  const server = createServer(async (borrower) => {
    const closed = new Promise((resolve) => borrower.on('error', () => {}).on('close', resolve));
    try {
      const spare = await take();
      borrower.resume().write(JSON.stringify({ port: spare.port, url: spare.url }));
      await closed;
      returned.push(spare);
    } catch (error) {
      borrower.end(JSON.stringify({ error: error.message }));
    }
  });
  const socket = join(parent, `lender-${process.pid}.sock`);
  await once(server.listen(socket), 'listening');
  return { socket, stop: () => (server.close(), Promise.all(running.map((spare) => spare.stop()))) };
}

import { sourceUrl, sql } from './mysql.ts';
import { unique } from './stack.ts';

export const logGrant = 'REPLICATION SLAVE, REPLICATION CLIENT ON *.*';

/** A new MySQL user with these grants, each such as `SELECT ON db.*`. */
export async function newUser(grants, { server = sourceUrl, password = unique('secret'), requiring = '' } = {}) {
  const name = unique('user');
  const quoted = `'${password.replace(/['\\]/g, '\\$&')}'`;
  const statements = grants.map((grant) => `GRANT ${grant} TO ${name};`).join(' ');
  await sql(`CREATE USER ${name} IDENTIFIED BY ${quoted} ${requiring}; ${statements}`, server);
  return { name, password, url: `mysql://${name}:${encodeURIComponent(password)}@${new URL(server).host}` };
}

/** The GRANT that a message advises. */
export const grantIn = (message) => /GRANT .*;/.exec(message)[0];

import { expect } from '@jest/globals';
import { takeRefresh, takeSnapshot } from './engine.ts';
import { database, sql } from './mysql.ts';
import { tempDir, unique } from './stack.ts';
import { grantIn, logGrant, newUser } from './users.ts';

/** Expects a note, and no names, until its grants are made; then, directly or by a pattern or a role, the opposite. */
export async function expectUnseenObjectsNoted(server) {
  const db = await database(
    `CREATE TABLE t (id INT PRIMARY KEY); CREATE PROCEDURE p() DO 0;
     CREATE TRIGGER tr BEFORE INSERT ON t FOR EACH ROW SET @a = 1; CREATE EVENT e ON SCHEDULE EVERY 1 DAY DISABLE DO DO 0`,
    server,
  );
  const input = { tables: [db], source: 'reader', to: tempDir() };
  const become = async (grants) => {
    const user = await newUser([logGrant, ...grants], { server });
    process.env.RANGESNAP_SOURCE_READER = user.url;
    return user.name;
  };
  const all = { notes: [], leftOut: { triggers: [`${db}.tr`], routines: [`${db}.p`], events: [`${db}.e`] } };

  await become([`SELECT ON ${db}.*`]);
  const first = await takeSnapshot(input);
  expect(first).toMatchObject({
    notes: [expect.stringContaining(`${db}: the user may not see triggers, routines, events`)],
    leftOut: { routines: [], events: [] },
  });
  expect((await takeRefresh({ destination: input.to })).notes).toEqual(first.notes);
  await sql(grantIn(first.notes[0]), server);
  expect(await takeRefresh({ destination: input.to })).toMatchObject(all);

  const [name, role] = [await become([]), unique('role')];
  const [[version]] = await sql('SELECT VERSION()', server);
  await sql(
    `CREATE ROLE ${role}; GRANT SELECT, TRIGGER, EVENT, EXECUTE ON ${db}.* TO ${role}; GRANT ${role} TO ${name};
     SET DEFAULT ROLE ${role} ${version.includes('MariaDB') ? 'FOR' : 'TO'} ${name}`,
    server,
  );
  const unread = { ...all, objects: 2, notes: [expect.stringContaining(`may not read the procedure ${db}.p, so`)] };
  expect(await takeSnapshot(input)).toMatchObject(unread);
  await become([`SELECT, TRIGGER, EVENT, EXECUTE ON \`${db.slice(0, -1)}%\`.*`]);
  expect(await takeSnapshot(input)).toMatchObject(unread);
  await become([`SELECT, TRIGGER ON ${db}.t`]);
  expect(await takeSnapshot({ ...input, tables: [`${db}.t`] })).toMatchObject({
    notes: [],
    leftOut: { triggers: [`${db}.tr`] },
  });
  return { db, input, become };
}

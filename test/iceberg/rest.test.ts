import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, beforeAll, expect, test } from '@jest/globals';
import { icebergPython } from '../../dist/dev/tools.js';
import { useSourceClock } from '../support/backdate.ts';
import { rangesnapJson, startWorker } from '../support/cli.ts';
import { takeMirror } from '../support/engine.ts';
import { readIceberg } from '../support/iceberg.ts';
import { leaks, secret } from '../support/leaks.ts';
import { openLive } from '../support/live.ts';
import { client, kept, stringsIn } from '../support/runs.ts';
import { useOwnSource } from '../support/sealing.ts';
import { tempDir, unique, until } from '../support/stack.ts';
import { mirrorWithViews } from '../support/views.ts';
import { startIcebergService } from './java.ts';
import { proxyTo } from './proxy.ts';

// A REST catalog whose commits Java's Iceberg library applies. A proxy acts the logins and the faults.

const source = useOwnSource();
const setClock = useSourceClock(source);
let uri, proxy;
beforeAll(async () => {
  const port = await startIcebergService();
  uri = `http://127.0.0.1:${port}`;
  proxy = await proxyTo(port);
});
afterEach(() => Object.assign(proxy, { answer: undefined, isDown: false }));

const minutesAgo = (minutes) => Date.now() - 60_000 * minutes;

/** A mirror of two tables, whose catalog has these options and secrets. */
async function open({ options = '', secrets = {}, ...more } = {}) {
  const catalog = unique('c');
  const variable = `RANGESNAP_CATALOG_${catalog.toUpperCase()}`;
  const env = { [variable]: `${proxy.url}?warehouse=main%20lake${options}` };
  for (const [suffix, value] of Object.entries(secrets)) env[`${variable}_${suffix}`] = value;
  Object.assign(process.env, env);
  const db = await source.database('CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY); CREATE TABLE b LIKE a');
  const input = { tables: [db], to: tempDir(), catalog, ...more };
  const insert = (tables) => source.sql([...tables].map((table) => `INSERT INTO ${db}.${table} VALUES ()`).join(';'));
  const count = async (table, options) =>
    (await readIceberg([db, table], { rest: { uri, prefix: 'lake' }, ...options })).rows.length;
  return {
    db,
    env,
    input,
    insert,
    run: (tables = 'ab') => insert(tables).then(() => takeMirror(input)),
    counts: async (options) => [await count('a', options), await count('b', options)],
    entry: async (table) => (await (await fetch(`${uri}/v1/lake/namespaces/${db}/tables/${table}`)).json()).metadata,
  };
}

/** Acts a token service, and a catalog that accepts only the tokens in `valid`. */
function requireOAuth(expiresIn) {
  const service = { issued: 0, valid: new Set(), rejected: 0, rejectWith: 401 };
  proxy.answer = ({ url, headers, body }) => {
    if (url === '/realm/token') {
      const form = Object.fromEntries(new URLSearchParams(body));
      const isRight =
        form.grant_type === 'client_credentials' &&
        form.client_id === 'app' &&
        form.client_secret === `${secret}:&` &&
        form.scope === 'PRINCIPAL_ROLE:ALL';
      if (!isRight) return { status: 400, body: { error: 'invalid_client', error_description: body } };
      const token = `${secret}${++service.issued}`;
      service.valid.add(`Bearer ${token}`);
      return { status: 200, body: { access_token: token, token_type: 'bearer', expires_in: expiresIn } };
    }
    if (service.valid.has(headers.authorization)) return undefined;
    service.rejected++;
    return { status: service.rejectWith, body: { error: { message: `Bad ${headers.authorization}` } } };
  };
  return service;
}

const oauthOptions = () => `&scope=PRINCIPAL_ROLE:ALL&oauth2-server-uri=${proxy.url}/realm/token`;

test('an OAuth token is kept, and renewed when the catalog rejects it', async () => {
  const file = `${tempDir()}/credential`;
  writeFileSync(file, `app:${secret}:&\r\n`);
  const service = requireOAuth(3600);
  const mirror = await open({ options: oauthOptions(), secrets: { CREDENTIAL_FILE: file } });
  await mirror.run();
  await mirror.run();
  expect(service).toMatchObject({ issued: 1, rejected: 0 });
  for (const status of [401, 419]) {
    Object.assign(service, { rejectWith: status }).valid.clear();
    await mirror.run('a');
  }
  expect([service.issued, await mirror.counts()]).toEqual([3, [4, 2]]);
});

test('an OAuth token is renewed when it expires, before the catalog sees it', async () => {
  const service = requireOAuth(1);
  const mirror = await open({ options: oauthOptions(), secrets: { CREDENTIAL: `app:${secret}:&` } });
  await mirror.run();
  await sleep(1100);
  service.valid.clear();
  await mirror.run();
  expect([service.rejected, await mirror.counts()]).toEqual([0, [2, 2]]);
});

test.each([
  [
    { CREDENTIAL: `app:${secret}-wrong` },
    /gave no token, and answered 400 invalid_client\. Check RANGESNAP_CATALOG_\w+_CREDENTIAL/,
  ],
  [{ TOKEN: `${secret}-wrong` }, /answered 401: Bad Bearer …\. Check the login/],
])('a wrong login in %j is named without its secret, even if the server quotes it', async (secrets, message) => {
  requireOAuth(3600);
  const mirror = await open({ options: oauthOptions(), secrets });
  const error = await mirror.run().catch((thrown) => thrown);
  expect(error.message).toMatch(message);
  expect(error.message).not.toContain(secret);
});

test("requests carry the SigV4 signature that Amazon's Python library computes", async () => {
  const requests = [];
  proxy.answer = (request) => void requests.push(request);
  const mirror = await open({ options: '&signing-name=glue&signing-region=eu-west-3' });
  await source.sql(`CREATE TABLE ${mirror.db}.\`größe 1\` (id INT PRIMARY KEY)`);
  await mirror.run();
  const script = `import json, os, re, sys
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
auth = SigV4Auth(Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]), "glue", "eu-west-3")
for one in json.load(sys.stdin):
    signed = re.search("SignedHeaders=([^,]*)", one["headers"]["authorization"])[1].split(";")
    request = AWSRequest(one["method"], "http://host" + one["url"], {name: one["headers"][name] for name in signed}, one.get("body", "").encode())
    request.context["timestamp"] = one["headers"]["x-amz-date"]
    print(auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request))`;
  const expected = String(
    execFileSync(icebergPython(), ['-c', script], {
      input: JSON.stringify(requests),
      env: process.env,
      timeout: 120_000,
    }),
  );
  expect(requests.some(({ url }) => url.includes('%20'))).toBe(true);
  expect(requests.map(({ headers }) => headers.authorization.split('Signature=')[1])).toEqual(
    expected.trim().split('\n'),
  );
});

test('no request is made before the time in a Retry-After', async () => {
  const mirror = await open();
  const times = [];
  proxy.answer = () => times.push(Date.now()) === 1 && { status: 429, headers: { 'retry-after': '2' }, body: {} };
  await source.sql(`DROP TABLE ${mirror.db}.b`);
  await mirror.run('a');
  expect(times[1] - times[0]).toBeGreaterThanOrEqual(1990);
  proxy.answer = () =>
    times.push(0) && { status: 503, headers: { 'retry-after': new Date(minutesAgo(-60)).toUTCString() }, body: {} };
  times.length = 0;
  await expect(mirror.run('a')).rejects.toThrow('has asked for a pause until');
  expect(times).toHaveLength(1);
});

test.each([true, false])(
  'all tables move in one commit if the catalog has transactions: %s',
  async (hasTransactions) => {
    const mirror = await open({ keep: 1 });
    const commits = [];
    proxy.answer = ({ url, body }) => {
      if (body?.includes('add-snapshot')) commits.push(url.split('/').at(-1));
      return !hasTransactions && url.endsWith('/commit') && { status: 404, body: {} };
    };
    await mirror.run();
    await mirror.run();
    expect(commits.sort()).toEqual(hasTransactions ? ['commit', 'commit'] : ['a', 'a', 'b', 'b', 'commit']);
    expect([await mirror.counts(), (await mirror.entry('a')).snapshots.length]).toEqual([[2, 2], 1]);
  },
);

test('a catalog that cannot finish a transaction gets the tables one by one', async () => {
  const mirror = await open();
  proxy.answer = ({ url }) => url.endsWith('/commit') && { status: 504, body: {} };
  await mirror.run();
  expect(await mirror.counts()).toEqual([1, 1]);
});

test('a catalog takes snapshots whose instants are minutes old, and time travel finds one instant in all tables', async () => {
  const mirror = await open();
  for (const [minutes, tables] of [
    [9, 'ab'],
    [8, 'a'],
    [7, 'ab'],
  ]) {
    await setClock(minutesAgo(minutes));
    await mirror.run(tables);
  }
  expect(await mirror.counts()).toEqual([3, 2]);
  const times = [...(await mirror.entry('a'))['snapshot-log'], ...(await mirror.entry('b'))['snapshot-log']].map(
    (one) => one['timestamp-ms'],
  );
  for (const time of times)
    expect([
      [1, 1],
      [2, 1],
      [3, 2],
    ]).toContainEqual(await mirror.counts({ at: new Date(time).toISOString() }));
});

test("a catalog catches up after an hour's outage in a few commits, with its tags and one instant for all tables", async () => {
  const mirror = await open({ every: '1s' });
  await setClock(minutesAgo(75));
  await mirror.run();
  const live = await openLive(mirror.input, { isMade: true });
  await live.keepHouse();
  proxy.isDown = true;
  for (let nth = 0; nth < 20; nth++) {
    await setClock(minutesAgo(70 - 3.5 * nth));
    await mirror.insert(nth % 2 ? 'ab' : 'a');
    const each = await openLive(mirror.input, { isMade: true });
    await each.commit();
    await each.committer.close();
  }
  await expect(live.keepHouse()).rejects.toThrow('is behind it');
  let commits = 0;
  Object.assign(proxy, { isDown: false, answer: ({ method }) => void (commits += Number(method === 'POST')) });
  await live.keepHouse();
  expect([await mirror.counts(), commits <= 8]).toEqual([[21, 11], true]);
  const tags = (await live.head()).snapshots.flatMap((one) => one.tags ?? []);
  expect(tags).not.toEqual([]);
  for (const tag of tags) {
    const [inA, inB] = await mirror.counts({ tag });
    expect([inA < 21, inB]).toEqual([true, 1 + Math.floor((inA - 1) / 2)]);
  }
});

test('tags are set on idle tables too, and leave with their snapshots', async () => {
  const mirror = await open({ keepHourly: 3 });
  const removals = [];
  proxy.answer = ({ body }) => void removals.push(...(body?.match(/"snapshot-ids":\[.*?\]/g) ?? []));
  for (const hour of ['01', '02', '03', '04']) {
    await setClock(`2026-01-02T${hour}:30:00Z`);
    await mirror.run(hour === '01' ? 'ab' : 'a');
  }
  for (const table of 'ab') {
    expect(Object.keys((await mirror.entry(table)).refs).sort()).toEqual([
      'hourly-2026-01-02T02',
      'hourly-2026-01-02T03',
      'main',
    ]);
  }
  expect(await mirror.counts({ tag: 'hourly-2026-01-02T02' })).toEqual([2, 1]);
  expect([removals.length > 0, removals.filter((ids) => ids.includes(','))]).toEqual([true, []]);
});

test("a view's partition field never has the name of one of its columns", async () => {
  const { db, input, entry } = await open();
  const query = `SELECT DATE '2026-01-01' AS sold, 1 AS sold_month, count(*) AS n FROM ${db}.a`;
  await mirrorWithViews({ ...input, views: [{ name: `${db}.v`, query, partitionBy: 'sold', grain: 'month' }] });
  expect((await entry('v'))['partition-specs'].at(-1).fields).toMatchObject([{ name: 'sold_month_' }]);
});

test('a slow catalog keeps up with a live mirror that commits every 2 s, and no secret is stored or logged', async () => {
  requireOAuth(3);
  const { answer } = proxy;
  proxy.answer = (request) => sleep(400).then(() => answer(request));
  const mirror = await open({ options: oauthOptions(), secrets: { CREDENTIAL: `app:${secret}:&` } });
  const worker = kept(
    await startWorker({ env: { ...mirror.env, RANGESNAP_SOURCE: source.url }, args: ['--threads', '1'] }),
  );
  const { to, catalog } = mirror.input;
  const args = ['mirror', mirror.db, '--to', to, '--catalog', catalog, '--every', '2s', '--detach', ...worker.flags];
  const { workflowId } = await rangesnapJson(args, { env: { RANGESNAP_SOURCE: source.url } });
  // A row that is written while a commit begins is read by the next commit too, which deletes its first copy. Iceberg's
  // total-records counts both copies.
  const inCatalog = async () => {
    const summary = (await mirror.entry('b'))?.snapshots?.at(-1)?.summary;
    return summary ? summary['total-records'] - summary['total-position-deletes'] : 0;
  };
  let written = 0;
  const seen = new Set();
  // The writes go on while the catalog has to show five different states.
  await until('the catalog to follow', async () => {
    await mirror.insert('ab').then(() => written++);
    await sleep(300);
    return seen.add(await inCatalog()).size > 5;
  });
  await until('the catalog to catch up', async () => (await inCatalog()) === written);
  const history = await client.workflow.getHandle(workflowId).fetchHistory();
  await rangesnapJson(['cancel', workflowId]);
  expect(await mirror.counts()).toEqual([written, written]);
  expect([[...stringsIn(history)].join(), worker.output.stdout, worker.output.stderr].join()).not.toContain(secret);
  expect(await leaks(to)).toEqual([]);
});

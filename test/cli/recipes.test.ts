import { readFileSync } from 'node:fs';
import { beforeAll, expect, test } from '@jest/globals';
import { programPath } from '../../dist/dev/tools.js';
import { main, start, useWorker } from '../support/cli.ts';
import { seq } from '../support/mysql.ts';
import { duck } from '../support/read-back.ts';
import { client } from '../support/runs.ts';
import { useOwnSource } from '../support/sealing.ts';
import { s3Prefix, tempDir, unique, until } from '../support/stack.ts';

const source = useOwnSource();
const [prefix, folder, suffix] = [s3Prefix(), tempDir(), unique('')];
const env = () => ({ RANGESNAP_SOURCE: source.url, RANGESNAP_TARGET: source.url, RANGESNAP_MASK_KEY: 'key' });
const worker = useWorker(() => ({ env: env() }));

/** A recipe's blocks, with this file's own prefix, queue and ids, since the servers are shared. */
const blocksOf = (title) =>
  [
    ...readFileSync('docs/recipes.md', 'utf8')
      .split('\n## ')
      .find((text) => text.startsWith(title))
      .matchAll(/^```(\w+)\n(.*?)^```/gms),
  ].map(([, language, text]) => ({
    language,
    text: text
      .replaceAll('s3://backups', prefix)
      .replaceAll('queue rangesnap', `queue ${worker.taskQueue}`)
      .replace(/(?<=-id \w+) /g, `${suffix} `),
  }));

async function follow(title, more = {}) {
  const programs = `temporal() { '${programPath('temporal')}' "$@"; }
    rangesnap() { case $1 in verify | diff) ;; *) set -- "$@" ${worker.flags.join(' ')} ;; esac; '${process.execPath}' '${main}' "$@"; }`;
  let output = '';
  for (const { language, text } of blocksOf(title)) {
    if (language === 'sql') await source.sql(text);
    if (language !== 'sh') continue;
    const { code, stdout, stderr } = await start('bash', ['-e', '-c', `${programs}\n${text}`], {
      cwd: folder,
      env: { ...env(), ...more },
    }).done;
    expect({ code, text, stderr }).toMatchObject({ code: 0 });
    output += stdout;
  }
  return output;
}

beforeAll(() =>
  source.sql(`CREATE DATABASE shop; USE shop; CREATE TABLE sessions (id INT PRIMARY KEY); INSERT INTO sessions VALUES (1);
    CREATE TABLE customers (id INT PRIMARY KEY, email VARCHAR(80), phone VARCHAR(20)); INSERT INTO customers VALUES (7, 'a@example.com', '555');
    CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, total INT, placed_at DATETIME);
    INSERT INTO orders SELECT i, i % 10, i, '2025-12-02' + INTERVAL i DAY FROM ${seq(100)}; CREATE VIEW sales AS SELECT SUM(total) AS total FROM orders`),
);

test('the nightly backup', async () => {
  await follow('A nightly');
  const results = [];
  for (const id of ['backup', 'retention', 'rehearsal']) {
    const schedule = client.schedule.getHandle(id + suffix);
    await schedule.trigger();
    const { action } = await until('the run', async () => (await schedule.describe()).info.recentActions[0]);
    results.push(await client.workflow.getHandle(action.workflow.workflowId).result());
    await schedule.delete();
  }
  expect(results).toMatchObject([
    { unlogged: [], rows: 102 },
    { removed: [], kept: [{}, {}] },
    { rehearsed: true, rows: 102, objects: 1 },
  ]);
});

test('the staging copy', async () => {
  await follow('A masked');
  const found = 'SELECT email, phone, (SELECT COUNT(*) FROM sessions), (SELECT total FROM sales) FROM customers';
  expect(await source.sql(`USE staging; ${found}`)).toEqual([
    [expect.stringMatching(/^[a-z2-7]{16}$/), null, '0', '4515'],
  ]);
});

test('undoing an UPDATE', async () => {
  const [before, BEFORE] = [await source.sql('TABLE shop.orders'), new Date().toISOString()];
  await source.sql('UPDATE shop.orders SET total = 0 WHERE customer_id = 7');
  expect(await follow('Undoing', { BEFORE })).toMatch(/shop.orders +0 +10 +0/);
  expect(await duck(`SELECT SUM(total)::INT FROM '${folder}/changed/shop/orders/old/*.parquet'`)).toEqual([[520]]);
  expect(await source.sql('TABLE shop.orders')).toEqual(before);
});

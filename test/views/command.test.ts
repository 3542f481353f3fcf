import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { rangesnap, rangesnapJson, start, useWorker } from '../support/cli.ts';
import { keysUnder } from '../support/iceberg.ts';
import { seq } from '../support/mysql.ts';
import { client, historiesOf, progressWhen, stringsIn } from '../support/runs.ts';
import { useOwnSource } from '../support/sealing.ts';
import { tempDir, unique } from '../support/stack.ts';
import { linesOfView } from '../support/views.ts';

const source = useOwnSource();
const worker = useWorker(() => ({ env: { RANGESNAP_SOURCE: source.url } }));
const run = (...args) => rangesnap([...args, ...worker.flags], { env: { RANGESNAP_SOURCE: '' } });
const [, example] = /^```yaml\n(.*?)^```/ms.exec(readFileSync('docs/views.md', 'utf8'));

function fileWith(content) {
  const path = join(tempDir(), 'views.yaml');
  writeFileSync(path, content);
  return path;
}

beforeAll(() =>
  source.sql(`CREATE DATABASE shop; USE shop; CREATE TABLE countries (code INT PRIMARY KEY, name VARCHAR(9)); INSERT INTO countries VALUES (0, 'hush');
    CREATE TABLE orders (id INT PRIMARY KEY, created_at DATETIME, country INT, total INT);
    INSERT INTO orders SELECT i, '2026-01-01' + INTERVAL i DAY, 0, i FROM ${seq(40)}`),
);

test("the docs' view is kept fresh by mirror and refresh, in child workflows, and shows in list", async () => {
  const [to, file] = [tempDir(), fileWith(`\ufeff${example.replaceAll('\n', '\r\n')}`)];
  expect((await run('mirror', 'shop', '--to', to, '--views', file, '--keep', '1', '--json')).json.notes).toEqual([]);
  await source.sql('UPDATE shop.orders SET total = 100 WHERE id = 3');
  expect((await run('refresh', to)).code).toBe(0);
  expect(await linesOfView(to, 'shop.daily_sales')).toContain('2026-01-04|hush|100');
  const { snapshots, views } = await rangesnapJson(['list', to]);
  expect([snapshots.length, views]).toMatchObject([
    1,
    [
      {
        reflects: snapshots[0].id,
        runs: [
          { partitions: 40, batches: 2 },
          { trigger: 'change', partitions: 1 },
        ],
      },
    ],
  ]);
  expect((await rangesnap(['list', to])).stdout).toMatch(
    /View shop.daily_sales: 40 rows in 40 partitions[^]*change +1 +1 /,
  );

  const forced = ['materialize', to, '--views', fileWith(example), 'daily_sales', '--force', '--partitions', '2026-02'];
  expect((await run(...forced, '--dry-run')).stdout).toMatch(
    /9 partitions would be refreshed in 1 batch.*\n +2026-02-09 +it is forced/,
  );
  expect((await run(...forced, '--json')).json).toEqual({
    views: [{ name: 'shop.daily_sales', partitions: 40, refreshed: 9, batches: 1, rows: 40 }],
  });
  const handle = await client.workflow.start('materialize', {
    workflowId: unique('run'),
    taskQueue: worker.taskQueue,
    args: [{ destination: to, force: true }],
  });
  await handle.result();
  expect((await historiesOf(handle)).children).toHaveLength(2);
  expect(await keysUnder(to, '_work')).toEqual(['_work/settled.json']);
});

test('a view that fails fails neither the mirror nor another view, and leaves no value in a history', async () => {
  const to = tempDir();
  const views = [
    { name: 'shop.bad', query: 'SELECT name::INT AS n FROM shop.countries' },
    { name: 'shop.good', query: 'SELECT COUNT(*) AS n FROM shop.orders' },
  ];
  const handle = await client.workflow.start('mirror', {
    workflowId: unique('run'),
    taskQueue: worker.taskQueue,
    args: [{ tables: ['shop'], to, views }],
  });
  expect((await handle.result()).notes).toEqual([
    expect.stringMatching(/^The mirror is committed, but .*shop.bad: DuckDB failed with its Conversion Error/),
  ]);
  expect(await linesOfView(to, 'shop.good')).toEqual(['40']);
  expect([...stringsIn(await historiesOf(handle))].join()).not.toContain('hush');

  const file = fileWith(example.replace('c.code', 'c.kode'));
  expect(await run('materialize', to, '--views', file)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`${file}, line 4: The field "query" of the view shop.daily_sales does not fit`),
  });
});

test('a batch that fails waits for a retry, and the view keeps its rows meanwhile', async () => {
  const to = tempDir();
  await run('mirror', 'shop', '--to', to, '--views', fileWith(example));
  await source.sql('UPDATE shop.orders SET total = 200 WHERE id = 5');
  await run('mirror', 'shop', '--to', to);
  const parts = join(to, 'tables/shop/countries/data');
  renameSync(parts, `${parts}-away`);

  const handle = await client.workflow.start('materialize', {
    workflowId: unique('run'),
    taskQueue: worker.taskQueue,
    args: [{ destination: to, retryWindow: '1h' }],
  });
  await progressWhen(handle, 'a failed batch', ({ ranges, retryDeadline }) => ranges.failed === 1 && retryDeadline);
  expect(await linesOfView(to, 'shop.daily_sales')).toContain('2026-01-06|hush|5');

  expect((await rangesnap(['status', handle.workflowId])).stdout).toMatch(
    /Failed: shop.daily_sales[^]*rangesnap retry/,
  );

  renameSync(`${parts}-away`, parts);
  expect(await rangesnapJson(['retry', handle.workflowId])).toMatchObject({ requeued: 1 });
  expect((await handle.result()).views).toMatchObject([{ refreshed: 1, batches: 1 }]);
  expect(await linesOfView(to, 'shop.daily_sales')).toContain('2026-01-06|hush|200');
  expect((await rangesnapJson(['list', to])).views[0]).not.toHaveProperty('problem');
});

test.each([
  ['grain: day', 'grain: week', 'line 6: The field "grain" of the view shop.daily_sales must be day or month or year.'],
  [
    'partitionBy',
    'partition_by',
    'line 5: The field "partition_by" of the view shop.daily_sales is unknown. The fields are name,',
  ],
  ['shop.daily_sales', 'sales', 'line 1: The field "name" of the view sales must be db.name'],
  ['c.code', 'random()', 'line 4: The field "query" of the view shop.daily_sales calls random()'],
  [/\|([^]*) AS total/, '>$1 -- all', 'line 2: YAML joins this query'],
  ['grain: day', 'keepStale: [*.countries]', 'line 6: YAML takes a * for a reference'],
  ['  grain', '\tgrain', 'line 6: This is not YAML'],
  ['  grain', '\tgrain', 'Indent with spaces, not tabs.'],
  ['name: ', 'name:\u00a0', 'Replace its no-break spaces'],
  [/^[^]*$/, '```yaml\n$&```', "Drop Markdown's ```."],
  ['grain: day', 'partitionsAtOnce: "10"', 'without quotes'],
  [/^[^]*$/, '$&$&', 'is that of an earlier view too'],
  [/\n {2}grain: day\n/, '\r  grain: week\r', 'line 6: The field "grain"'],
  [/^[^]*$/, '', 'line 1: The file must be a list of views'],
])('a file with %j as %j is refused before the mirror runs', async (text, wrong, message) => {
  const to = tempDir();
  expect(await run('mirror', 'shop', '--to', to, '--views', fileWith(example.replace(text, wrong)))).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(message),
  });
  expect(await keysUnder(to, '_work')).toEqual([]);
});

test('a worker loads DuckDB only for a view', async () => {
  const script = `await import('./dist/workers/worker.js'); await import('./dist/workers/thread.js');
    const show = async () => console.log(process.report.getReport().sharedObjects.some((name) => name.includes('duckdb')));
    await show(); await (await import('./dist/engine/views/duck.js')).Duck.use(0, undefined, show)`;
  expect((await start(process.execPath, ['--input-type=module', '-e', script]).done).stdout).toBe('false\ntrue\n');
});

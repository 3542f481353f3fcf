import { afterAll, beforeAll, expect, test } from '@jest/globals';
import mysql from 'mysql2/promise';
import { serverProgram } from '../../dist/dev/tools.js';
import { effort, seed } from '../support/arbitrary.ts';
import { ownMysql, withoutTls } from '../support/mysql.ts';
import { startMysqlProxy } from '../support/tcp-proxy.ts';
import { Play } from './play.ts';

const seedsPerEffort = 20;

async function openSource({ url }) {
  const proxy = await startMysqlProxy(url);
  const options = { uri: url, multipleStatements: true, charset: 'utf8mb4', rowsAsArray: true, dateStrings: true };
  let intercept;
  // Each request meets this hold, which puts itself back.
  const keepHolding = () => {
    let wait;
    proxy.hold({ test: (text) => (wait = intercept?.(text)) }, () => (keepHolding(), wait));
  };
  keepHolding();
  proxy.onRequest = undefined;

  const source = {
    async reconnect() {
      source.writer?.destroy();
      source.writer = await mysql.createConnection(options);
      await source.writer.query('SET lock_wait_timeout = 20 /*!80400 , restrict_fk_on_non_standard_key = OFF */');
    },
    observer: await mysql.createConnection(options),
    /** Only for this step does the engine go through the proxy. A request waits for what `onRequest` returns. */
    async intercepting(onRequest, step) {
      [intercept, process.env.RANGESNAP_SOURCE] = [onRequest, proxy.url];
      try {
        return await step();
      } finally {
        [intercept, process.env.RANGESNAP_SOURCE] = [undefined, withoutTls(url)];
      }
    },
    close: () => (proxy.stop(), source.writer.destroy(), source.observer.destroy()),
  };
  await source.reconnect();
  source.isMariadb = (await source.observer.query('SELECT VERSION()'))[0][0][0].includes('MariaDB');
  process.env.RANGESNAP_SOURCE = withoutTls(url);
  return source;
}

/** Plays seeds on a server that `obtain` gives, whose log nothing else writes. */
export function testModel(obtain, { stopsAtFailure = false } = {}) {
  const tally = { patched: 0, patchedPastFirstRange: 0, readWhole: 0, untouched: 0, skipped: 0, retried: 0 };
  const seeds = Array.from({ length: Math.ceil(seedsPerEffort * effort) }, (_, nth) => seed + nth);
  let server, source, isStopped;
  beforeAll(async () => (source = await openSource((server = await obtain()))));
  afterAll(() => (source?.close(), server?.stop()));

  test.each(seeds)('each snapshot and refresh is the source at its instant: seed %i', async (seed) => {
    if (isStopped) return;
    isStopped = stopsAtFailure;
    await new Play(seed, source, tally).play();
    isStopped = false;
  });

  // A seal that read everything again would pass all of the above.
  if (seeds.length < seedsPerEffort || stopsAtFailure) return;
  test('many tables were patched by key, and not read whole', () => {
    if (effort !== 1) process.stderr.write(`Tables of ${seeds.length} seeds' seals: ${JSON.stringify(tally)}\n`);
    expect(tally.patched / (tally.patched + tally.readWhole)).toBeGreaterThan(0.15);
    expect(tally.patchedPastFirstRange / tally.patched).toBeGreaterThan(0.2);
  });
}

export const testModelOn = (flavour, args = []) =>
  testModel(() => ownMysql({ args, program: serverProgram(flavour), durability: 'none' }));

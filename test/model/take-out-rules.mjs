// Shows that the model test can fail: takes each rule out of a copy of the source, and plays seeds until one does.
// Arguments choose the rules whose names hold one of them.
import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { rootUrl, startMysql } from '../../dist/dev/mysql-server.js';
import { enterStack } from '../../dist/dev/stack.js';
import { serverProgram } from '../../dist/dev/tools.js';
import { freePorts } from '../../dist/workers/server-process.js';
import jestConfig from '../../jest.config.mjs';
import { enterScratch } from '../support/scratch.mjs';
import { rules } from './rules.mjs';

const words = process.argv.slice(2);
const chosen = rules.filter(({ name }) => words.length === 0 || words.some((word) => name.includes(word)));
if (chosen.length === 0) throw new Error(`No rule's name holds ${words.join(' or ')}. See test/model/rules.mjs.`);

const scratch = enterScratch();
const folder = process.env.TMPDIR;
const copy = join(folder, 'copy');
mkdirSync(copy);
for (const name of ['contract', 'engine', 'test', 'dist', 'package.json', 'package-lock.json', 'temporal-dev.yml']) {
  cpSync(name, join(copy, name), { recursive: true });
}
symlinkSync(resolve('node_modules'), join(copy, 'node_modules'));
enterStack({
  folder,
  env: { AWS_EC2_METADATA_DISABLED: 'true', RANGESNAP_TEST_STACK: JSON.stringify({ folder, env: {} }) },
});
process.env.EFFORT ??= '15';

const servers = new Map();

async function urlOf(flavour = 'mysql-8.4') {
  if (!servers.has(flavour)) {
    const [port] = await freePorts(1);
    const options = { folder: join(folder, flavour), port, args: ['--log-bin=binlog'], durability: 'none' };
    servers.set(flavour, { port, ...(await startMysql({ ...options, program: serverProgram(flavour) })) });
  }
  return rootUrl(servers.get(flavour).port);
}

/** Plays the seeds, or only this one, and returns the first that fails and how many it took. */
async function firstFailure({ server, hazards }, only) {
  const config = {
    ...jestConfig,
    globalSetup: undefined,
    globalTeardown: undefined,
    testMatch: ['**/until-failure.ts'],
  };
  const jest = [
    '--experimental-vm-modules',
    'node_modules/jest/bin/jest.js',
    '--json',
    '--config',
    JSON.stringify(config),
  ];
  const env = { ...process.env, RANGESNAP_SOURCE: await urlOf(server), HAZARDS: hazards };
  if (only) Object.assign(env, { SEED: only, EFFORT: '0.001' });
  const options = { cwd: copy, env, maxBuffer: 2 ** 28, timeout: 3_600_000 };
  const [output, log] = await new Promise((done) =>
    execFile(process.execPath, jest, options, (_, ...texts) => done(texts)),
  );
  const results = output ? JSON.parse(output).testResults[0].assertionResults : [];
  const nth = results.findIndex(({ status }) => status === 'failed');
  const [, seed, how] = /SEED=(\d+) .*\n(.*)/.exec(results[nth]?.failureMessages[0]) ?? [];
  if (results.length === 0 || (nth >= 0 && !seed)) throw new Error(`The seeds could not be played:\n${log}`);
  return { seed, how, played: nth + 1 || results.length };
}

async function judge(rule) {
  const path = join(copy, rule.file);
  const source = existsSync(path) ? readFileSync(path, 'utf8') : '';
  const pieces = source.split(rule.text);
  if (pieces.length !== 2) return ['OUTDATED', `${rule.file} has its text ${pieces.length - 1} times`];
  writeFileSync(path, pieces.join(rule.without));
  const { seed, how, played } = await firstFailure(rule).finally(() => writeFileSync(path, source));
  if (!seed) return ['SURVIVES', `${played} seeds pass`];
  const again = `SEED=${seed}${rule.hazards ? ` HAZARDS=${rule.hazards}` : ''}`;
  if ((await firstFailure(rule, seed)).seed) return ['UNPROVEN', `${again} fails with the rule, too`];
  // A mistake in `without` would also fail a seed.
  if (/^(Reference|Syntax|Type)Error/.test(how)) return ['UNPROVEN', `${again} only crashes: ${how}`];
  return ['caught', `after ${played}, by ${again}: ${how.slice(0, 90)}`];
}

try {
  for (const rule of chosen) {
    const [verdict, detail] = await judge(rule);
    console.log(`${verdict.padEnd(8)} ${rule.name}\n         ${detail}`);
    if (verdict !== 'caught') process.exitCode = 1;
  }
} finally {
  await Promise.all([...servers.values()].map((server) => server.stop()));
  await scratch.stop();
}

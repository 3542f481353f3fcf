// Runs `node ARGS...` once the dependencies are installed and the build is current. It imports nothing that a fresh
// clone lacks.
import { spawn, spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

function step(command, ...args) {
  const { status } = spawnSync(command, args, { stdio: ['ignore', 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}

if (changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json')) {
  step('npm', 'ci', '--include=dev', '--ignore-scripts');
}
step(process.execPath, 'dev/build.mjs');

const child = spawn(process.execPath, process.argv.slice(2), { stdio: 'inherit' });
// A terminal sends Ctrl-C to the child as well, which needs time to stop its servers.
process.on('SIGINT', () => {});
process.on('SIGTERM', () => child.kill());
child.on('exit', (code) => process.exit(code ?? 1));

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants, mkdtempSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { freemem, tmpdir } from 'node:os';
import { join } from 'node:path';

const inMemory = '/dev/shm';
const neededBytes = 8 * 2 ** 30;

/** A container's is often tiny, or runs no programs. */
function canUseMemory() {
  const probe = join(inMemory, `rangesnap-probe-${process.pid}`);
  try {
    const { bavail, bsize } = statfsSync(inMemory);
    writeFileSync(probe, '', { mode: 0o700 });
    accessSync(probe, constants.X_OK);
    return Math.min(bavail * bsize, freemem(), process.constrainedMemory() || Infinity) >= neededBytes;
  } catch {
    return false;
  } finally {
    rmSync(probe, { force: true });
  }
}

/** Gives this process and its children a temporary folder, in memory if there is room, since syncs cost nothing there. */
export function enterScratch() {
  const folder = mkdtempSync(join(canUseMemory() ? inMemory : tmpdir(), 'tests-'));
  process.env.TMPDIR = folder;
  // Its input closes however this process ends. Servers that die at the same time may spoil the first try.
  const sweeper = spawn('/bin/sh', ['-c', 'read -r _; rm -rf "$0" || { sleep 2; rm -rf "$0"; }', folder], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  const swept = once(sweeper, 'exit');
  return { stop: () => (sweeper.stdin.destroy(), swept) };
}

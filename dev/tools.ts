import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { usageError } from '../contract/errors.ts';
import { findProgram, toolsFolder } from '../workers/server-process.ts';

/** The conda-forge package of each program. */
const packages = {
  mysqld: 'mysql-server=8.4',
  mysql: 'mysql-client=8.4',
  mysqldump: 'mysql-client=8.4',
  temporal: 'temporalio-cli',
  weed: 'seaweedfs',
  zstd: 'zstd',
  'docker-compose': 'docker-compose',
};
export type Program = keyof typeof packages;

const findConda = (): string | undefined => ['micromamba', 'mamba', 'conda'].map(findProgram).find(Boolean);

/** Installs conda-forge packages into a named environment of the tools folder, and returns its bin folder. */
export function installPackages(environment: string, specs: string[]): string {
  const conda = findConda();
  if (!conda) throw usageError(`${specs.join(', ')} must be installed. Install micromamba, and this does the rest.`);
  const prefix = join(toolsFolder, environment);
  console.error(`Installing ${specs.join(', ')} from conda-forge into ${prefix}`);
  const verb = existsSync(join(prefix, 'conda-meta')) ? 'install' : 'create';
  const args = [verb, '--yes', '--quiet', '--prefix', prefix, '--override-channels', '--channel', 'conda-forge'];
  const { status } = spawnSync(conda, [...args, ...specs], { stdio: ['ignore', 2, 2], timeout: 1_800_000 });
  if (status !== 0) throw usageError(`${conda} could not install ${specs.join(', ')}; its output says why.`);
  return join(prefix, 'bin');
}

/** Installs those of the programs that are neither on PATH nor in the tools folder. */
export function ensurePrograms(...programs: Program[]): void {
  const missing = programs.filter((program) => !findProgram(program));
  if (missing.length > 0) installPackages('default', [...new Set(missing.map((program) => packages[program]))]);
}

export function programPath(program: Program): string {
  ensurePrograms(program);
  return findProgram(program)!;
}

/** Makes sure that each server can be had: as a program, or failing that as a container. */
export function ensureServers(): void {
  const servers: Program[] = ['mysqld', 'temporal', 'weed'];
  if (findConda()) return ensurePrograms(...servers);
  const missing = servers.filter((server) => !findProgram(server));
  if (missing.length === 0 || spawnSync('docker', ['info'], { stdio: 'ignore', timeout: 30_000 }).status === 0) return;
  throw usageError(
    `${missing.join(', ')} not found. Install micromamba (https://mamba.readthedocs.io) or start Docker, and run this ` +
      'again; or put MySQL 8.4 (mysqld), the Temporal CLI (temporal) and SeaweedFS (weed) on PATH.',
  );
}

import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { usageError } from '../contract/errors.ts';
import { toolsFolder } from '../workers/server-process.ts';
import { repositoryFile } from './commands.ts';

function build(commit: string, folder: string): void {
  const run = (program: string, args: string[], cwd: string): void =>
    void execFileSync(program, args, { cwd, stdio: ['ignore', 2, 2], timeout: 900_000 });
  try {
    run('git', ['archive', '--output', join(folder, 'source.tar'), commit], repositoryFile('.'));
  } catch {
    throw usageError(`This checkout lacks the commit ${commit}. Fetch its whole history: git fetch --unshallow`);
  }
  run('tar', ['-xf', 'source.tar'], folder);
  run('npm', ['ci', '--include=dev', '--ignore-scripts'], folder);
  run(process.execPath, ['dev/build.mjs'], folder);
}

/** Builds an earlier commit in the tools folder, with its own dependencies, and returns its command's file. */
export function releasedCommand(commit: string): string {
  const folder = join(toolsFolder, `release-${commit}`);
  if (!existsSync(folder)) {
    mkdirSync(toolsFolder, { recursive: true });
    const draft = mkdtempSync(`${folder}-`);
    try {
      build(commit, draft);
      renameSync(draft, folder);
    } catch (error) {
      // Another test file's build may have got there first.
      if (!existsSync(folder)) throw error;
    } finally {
      rmSync(draft, { recursive: true, force: true });
    }
  }
  return join(folder, 'dist/cli/main.js');
}

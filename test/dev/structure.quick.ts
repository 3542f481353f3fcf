import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { ESLint } from 'eslint';
import { structureConfig } from '../../eslint.config.mjs';

const eslint = new ESLint({ overrideConfigFile: true, overrideConfig: structureConfig });

test.each([
  ['engine/planner/x.ts', "import '../../cli/main.ts';", true],
  ['engine/run/x.ts', "import '@temporalio/client';", true],
  ['workflows/x.ts', "import { x } from '../activities/data.ts';", true],
  ['workflows/x.ts', "import type { X } from '../activities/data.ts';", false],
  ['cli/x.ts', "import '../engine/run/run.ts';", false],
  ['engine/run/x.ts', "import '../repository/layout.ts';", false],
  ['engine/repository/x.ts', "import type { Run } from '../run/run.ts';", true],
  ['engine/repository/x.ts', "import '../../engine/run/run.ts';", true],
  ['engine/planner/x.ts', "import '../rows/throttle.ts';", true],
  ['engine/restore/x.ts', "import '../snapshot/probe/probe.ts';", true],
  ['engine/snapshot/seal/x.ts', "import '../inspect/serial.ts';", false],
  ['engine/snapshot/seal/x.ts', "import '../patch/key-filter.ts';", true],
  ['engine/run/x.ts', 'throw Error(`Raise --parallel.`);', true],
  ['cli/x.ts', 'throw Error(`Raise --parallel.`);', false],
  ['engine/x.ts', '', true],
  ['engine/snapshot/x.ts', '', true],
  ['engine/misc/x.ts', '', true],
])('in %s, lint refuses "%s": %s', async (filePath, line, isRefused) => {
  expect((await eslint.lintText(line, { filePath }))[0].errorCount > 0).toBe(isRefused);
});

/** The first cycle in a list of arrows, if there is one. */
function cycleIn(arrows) {
  const clear = new Set();
  const visit = (path) => {
    const last = path.at(-1);
    if (path.indexOf(last) < path.length - 1) return path.slice(path.indexOf(last));
    if (clear.has(last)) return undefined;
    clear.add(last);
    return arrows.reduce((found, [from, to]) => found ?? (from === last ? visit([...path, to]) : undefined), undefined);
  };
  return arrows.reduce((found, [from]) => found ?? visit([from]), undefined);
}

const imports = JSON.parse(readFileSync('tsconfig.json', 'utf8'))
  .include.flatMap((folder) => readdirSync(folder, { recursive: true }).map((name) => join(folder, name)))
  .filter((file) => file.endsWith('.ts'))
  .flatMap((file) =>
    [...readFileSync(file, 'utf8').matchAll(/(?:from |import\(?)'(\.[^']+)'/g)].map(([, path]) => [
      file,
      join(dirname(file), path),
    ]),
  );

test('no import, even of a type, closes a cycle between files or between folders', () => {
  const betweenFolders = imports.map((files) => files.map(dirname)).filter(([from, to]) => from !== to);
  expect([cycleIn(imports), cycleIn(betweenFolders)]).toEqual([undefined, undefined]);
  expect(cycleIn([...imports, ['contract/errors.ts', 'cli/main.ts']])).toContain('cli/main.ts');
});

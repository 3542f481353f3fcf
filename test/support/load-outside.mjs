// A Jest transform that replaces a package's entry with the package as Node itself loads it. Jest would load and warm
// up the package anew for every test file, which takes seconds; this way each of its processes does so once.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);
const versions = createHash('sha256')
  .update(readFileSync(import.meta.filename))
  .update(readFileSync('package-lock.json'));

export default {
  getCacheKey: (_source, path, { supportsStaticESM }) =>
    versions.copy().update(`${path} ${supportsStaticESM}`).digest('hex'),

  process(source, path, { supportsStaticESM }) {
    const loaded = `requireOutside(${JSON.stringify(path)})`;
    if (!supportsStaticESM) {
      // The global setup is transformed too, though it runs outside. It needs the source, as does Jest to find its names.
      const shortcut = `if (globalThis.requireOutside) return void (module.exports = ${loaded});`;
      return { code: source.replace(/^(\s*['"]use strict['"];)?/, (directive) => directive + shortcut) };
    }
    const exports = Object.keys(require(path)).map(
      (name, nth) => `const _${nth} = loaded.${name}; export { _${nth} as ${name} };`,
    );
    return { code: [`const loaded = ${loaded};`, ...exports].join('\n') };
  },
};

import { startStack } from '../../dist/dev/stack.js';
import { ensurePrograms } from '../../dist/dev/tools.js';

/** One MySQL, Temporal and S3 for all test files, unless RANGESNAP_TEST_STACK already describes running ones. */
export default async function start() {
  ensurePrograms('temporal');
  if (!process.env.RANGESNAP_TEST_STACK) {
    globalThis.stack = await startStack({ ports: 'free' });
    process.env.RANGESNAP_TEST_STACK = JSON.stringify(globalThis.stack);
  }
  // Nothing in the developer's own environment may lead a test to a real server.
  for (const name of Object.keys(process.env)) {
    if (/^(AWS_|TEMPORAL_|RANGESNAP_(?!TEST_))/.test(name)) delete process.env[name];
  }
  const { env, folder } = JSON.parse(process.env.RANGESNAP_TEST_STACK);
  const none = `${folder}/no-such-file`;
  Object.assign(process.env, env, {
    AWS_CONFIG_FILE: none,
    AWS_SHARED_CREDENTIALS_FILE: none,
    TEMPORAL_CONFIG_FILE: none,
  });
}

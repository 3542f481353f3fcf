import { enterStack, startStack } from '../../dist/dev/stack.js';
import { ensurePrograms, ensureServers } from '../../dist/dev/tools.js';

/** One MySQL, Temporal and S3 for all test files, unless RANGESNAP_TEST_STACK already describes running ones. */
export default async function start() {
  ensureServers();
  // Tests drive its CLI, which a container does not give them.
  ensurePrograms('temporal');
  if (!process.env.RANGESNAP_TEST_STACK) {
    globalThis.stack = await startStack({ ports: 'free', syncs: false });
    process.env.RANGESNAP_TEST_STACK = JSON.stringify(globalThis.stack);
  }
  enterStack(JSON.parse(process.env.RANGESNAP_TEST_STACK));
}

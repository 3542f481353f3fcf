import { enterStack, startStack } from '../../dist/dev/stack.js';
import { ensurePrograms, ensureServers, icebergPython } from '../../dist/dev/tools.js';
import { startLender } from './mysql-lender.mjs';
import { enterScratch } from './scratch.mjs';

/** One MySQL, Temporal and S3 for all test files, unless RANGESNAP_TEST_STACK already describes running ones. */
export default async function start() {
  ensureServers();
  // Tests drive its CLI, which a container does not give them.
  ensurePrograms('temporal');
  // Before test files that would each install it at once.
  icebergPython();
  const started = (globalThis.started = [enterScratch()]);
  if (!process.env.RANGESNAP_TEST_STACK) {
    started.push(await startStack({ ports: 'free', durability: 'none' }));
    process.env.RANGESNAP_TEST_STACK = JSON.stringify(started.at(-1));
  }
  const stack = JSON.parse(process.env.RANGESNAP_TEST_STACK);
  enterStack(stack);
  // As `withoutTls` in mysql.ts. A test that wants TLS gives `sourceUrl` instead.
  process.env.RANGESNAP_SOURCE += '?ssl-mode=DISABLED';
  // Every Node process would parse the whole bundle as it starts.
  delete process.env.NODE_EXTRA_CA_CERTS;
  started.push(await startLender(stack.folder));
  process.env.RANGESNAP_TEST_LENDER = started.at(-1).socket;
}

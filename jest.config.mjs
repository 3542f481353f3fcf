export default {
  roots: ['test'],
  testMatch: ['**/*.test.ts', '**/*.quick.ts'],
  transform: { '\\.ts$': ['@swc/jest', { jsc: { target: 'es2023' } }] },
  extensionsToTreatAsEsm: ['.ts'],
  globalSetup: './test/support/start-stack.mjs',
  globalTeardown: './test/support/stop-stack.mjs',
  testTimeout: 180_000,
  maxWorkers: 2,
};

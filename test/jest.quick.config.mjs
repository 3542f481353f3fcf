import config from '../jest.config.mjs';

export default {
  ...config,
  rootDir: '..',
  testMatch: ['**/*.quick.ts'],
  globalSetup: undefined,
  globalTeardown: undefined,
};

import config from './jest.config.mjs';

export default { ...config, testMatch: ['**/*.scale.ts'], testTimeout: 2 * 3_600_000 };

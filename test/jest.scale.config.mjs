import config from '../jest.config.mjs';

export default { ...config, rootDir: '..', testMatch: ['**/*.scale.ts'], testTimeout: 2 * 3_600_000 };

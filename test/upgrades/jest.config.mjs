import config from '../../jest.config.mjs';

export default { ...config, rootDir: '../..', testMatch: ['**/*.upgrades.ts'], testTimeout: 300_000 };

import config from '../../jest.config.mjs';

export default { ...config, rootDir: '../..', testMatch: ['**/*.install.ts'], testTimeout: 900_000 };

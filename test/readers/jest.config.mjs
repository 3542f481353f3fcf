import config from '../../jest.config.mjs';

export default { ...config, rootDir: '../..', testMatch: ['**/*.readers.ts'], testTimeout: 1_800_000 };

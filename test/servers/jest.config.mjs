import config from '../../jest.config.mjs';

// A worker for each kind of server.
export default { ...config, rootDir: '../..', testMatch: ['**/*.servers.ts'], testTimeout: 1_800_000, maxWorkers: 4 };

import base from '../../jest.config.mjs';

export default { ...base, rootDir: '../..', testMatch: ['**/*.ui.ts'] };

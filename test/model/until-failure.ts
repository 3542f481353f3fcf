import { testModel } from './seeds.ts';

// For take-out-rules.mjs, which keeps the server.
testModel(() => ({ url: process.env.RANGESNAP_SOURCE, stop() {} }), { stopsAtFailure: true });

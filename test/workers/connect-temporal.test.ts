import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, constants, createSecureServer } from 'node:http2';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { authority } from '../support/certificates.ts';
import { rangesnap, rangesnapJson, startWorker, temporal } from '../support/cli.ts';
import { orders } from '../support/mysql.ts';
import { expectSameRows } from '../support/read-back.ts';
import { stack, tempDir, unique } from '../support/stack.ts';

const ca = authority();
const [apiKey, namespace] = [unique('key'), unique('namespace')];

/** Ends TLS in front of the dev server, and lets through only calls with a client certificate and the API key. */
async function startGate() {
  const upstream = connect(`http://${stack.env.TEMPORAL_ADDRESS}`);
  const files = { ...ca.issue('DNS:temporal.test'), ca: ca.cert };
  const pems = Object.fromEntries(Object.entries(files).map(([name, path]) => [name, readFileSync(path)]));
  const server = createSecureServer({ ...pems, requestCert: true, rejectUnauthorized: true });
  server.on('stream', (stream, headers) => {
    stream.on('error', () => {});
    if (headers.authorization !== `Bearer ${apiKey}`) {
      return stream.respond({ 'content-type': 'application/grpc', 'grpc-status': '16' }, { endStream: true });
    }
    const call = upstream.request({ ...headers, ':scheme': 'http' }).on('error', () => stream.destroy());
    let trailers = {};
    stream.pipe(call);
    stream
      .on('close', () => call.close(constants.NGHTTP2_CANCEL))
      .on('wantTrailers', () => stream.sendTrailers(trailers));
    call.on('trailers', (received) => (trailers = received));
    call.on('response', (reply) => {
      if (stream.destroyed) return;
      if ('grpc-status' in reply) return stream.respond(reply, { endStream: true });
      stream.respond(reply, { waitForTrailers: true });
      call.pipe(stream);
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => {
    server.close();
    upstream.destroy();
  };
  return { port: server.address().port, close };
}

let gate, env;
beforeAll(async () => {
  gate = await startGate();
  const { cert, key } = ca.issue('DNS:client');
  env = {
    TEMPORAL_ADDRESS: `127.0.0.1:${gate.port}`,
    TEMPORAL_NAMESPACE: namespace,
    TEMPORAL_API_KEY: apiKey,
    TEMPORAL_TLS_SERVER_NAME: 'temporal.test',
    TEMPORAL_TLS_SERVER_CA_CERT_PATH: ca.cert,
    TEMPORAL_TLS_CLIENT_CERT_PATH: cert,
    TEMPORAL_TLS_CLIENT_KEY_PATH: key,
  };
  expect((await temporal(['operator', 'namespace', 'create', '--namespace', namespace])).code).toBe(0);
});
afterAll(() => gate?.close());

test('a worker and a client use the namespace, TLS, client certificate and API key of the standard variables', async () => {
  const [db, worker] = await Promise.all([orders(100), startWorker({ env, args: ['--threads', '1'] })]);
  try {
    const { url } = await rangesnapJson(['snapshot', db, '--to', tempDir(), ...worker.flags], { env });
    await expectSameRows(url, db, 't');
    const listed = await temporal(['workflow', 'list', '--namespace', namespace]);
    expect(listed.stdout).toContain('snapshot-');
    expect(worker.output.stderr).not.toContain(apiKey);
  } finally {
    await worker.stop();
  }
});

const noCertificate = { TEMPORAL_TLS_CLIENT_CERT_PATH: undefined, TEMPORAL_TLS_CLIENT_KEY_PATH: undefined };

test.each([
  ['a wrong API key', 'worker', { TEMPORAL_API_KEY: `${apiKey}x` }, /refuses access.*TEMPORAL_API_KEY/],
  ['an API key with a line break', 'status', { TEMPORAL_API_KEY: `${apiKey}\n` }, /TEMPORAL_API_KEY/],
  ['no client certificate', 'status', noCertificate, /Cannot reach Temporal.*TEMPORAL_TLS/],
  [
    'a wrong CA',
    'status',
    { TEMPORAL_TLS_SERVER_CA_CERT_PATH: authority().cert },
    /Cannot reach Temporal.*certificate/,
  ],
  ['a wrong name', 'status', { TEMPORAL_TLS_SERVER_NAME: 'other.test' }, /Cannot reach Temporal.*does not match/],
  ['a missing file', 'status', { TEMPORAL_TLS_CLIENT_KEY_PATH: `${ca.cert}.none` }, /settings cannot be read.*\.none/],
  [
    'a key of another certificate',
    'status',
    { TEMPORAL_TLS_CLIENT_KEY_PATH: ca.issue('DNS:a').key },
    /mismatch.*TEMPORAL_/,
  ],
  ['an unknown namespace', 'status', { TEMPORAL_NAMESPACE: 'none' }, /has no namespace none/],
])('%s stops %s with what to check', async (_, command, change, message) => {
  const { code, stderr } = await rangesnap(command === 'status' ? [command, 'any'] : [command], {
    env: { ...env, ...change },
  });
  expect(stderr).toMatch(message);
  expect(stderr).not.toContain(apiKey);
  expect(code).toBe(2);
});

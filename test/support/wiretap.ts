import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/**
 * Passes connections on to `target` unchanged, with back-pressure, and shows each chunk to `onRequest` or `onReply`
 * first. `at` and `target` are options of `listen` and `connect`, so either may be a socket's path.
 */
export async function wiretap(target, { at = { host: '127.0.0.1', port: 0 }, onRequest, onReply } = {}) {
  const open = new Set();
  const tap = { mostOpen: 0 };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ ...target, noDelay: true });
    tap.mostOpen = Math.max(tap.mostOpen, open.add(client).size);
    if (onRequest) client.on('data', onRequest);
    if (onReply) upstream.on('data', onReply);
    client.pipe(upstream).pipe(client);
    upstream.on('end', () => open.delete(client)).on('error', () => client.destroy());
    client.on('error', () => {});
    client.on('close', () => {
      open.delete(client);
      upstream.destroy();
    });
  });
  await once(server.listen(at), 'listening');
  const close = () => {
    server.close();
    for (const client of open) client.destroy();
  };
  return Object.assign(tap, { port: server.address().port, close });
}

import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { sourceUrl, withoutTls } from './mysql.ts';

/**
 * Forwards a loopback port to another. `onRequest(chunk, link)` sees what a client sends, and `onReply(chunk, link)` what
 * the server answers; if that returns bytes, the client gets those instead and the connection ends.
 */
export async function startTcpProxy(targetPort) {
  const [sockets, holds] = [new Set(), []];
  const server = createServer({ noDelay: true }, (client) => {
    if (proxy.isCut) return client.destroy();
    const upstream = connect({ host: '127.0.0.1', port: targetPort, noDelay: true });
    const link = {};
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on('error', () => {}).on('close', () => sockets.delete(socket));
    }
    client.on('close', () => upstream.destroy()).on('drain', () => upstream.resume());
    upstream.on('close', () => client.end());
    client.on('data', async (chunk) => {
      proxy.onRequest?.(chunk, link);
      const held = holds.findIndex(({ pattern }) => pattern.test(chunk.toString('latin1')));
      if (held >= 0) await holds.splice(held, 1)[0].meanwhile();
      upstream.write(chunk);
    });
    upstream.on('data', (chunk) => {
      const last = proxy.onReply?.(chunk, link);
      if (!client.write(last ?? chunk)) upstream.pause();
      if (last) upstream.destroy();
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const proxy = {
    port: server.address().port,
    /** Keeps the next request that matches from the server until `meanwhile` is done. */
    hold: (pattern, meanwhile) => holds.push({ pattern, meanwhile }),
    /** Drops every connection, and refuses new ones. */
    cut() {
      proxy.isCut = true;
      for (const socket of sockets) socket.destroy();
    },
    stop() {
      proxy.cut();
      server.close();
    },
  };
  return proxy;
}

const prepareCommand = 0x16;

/** For `hold`: a request that prepares a statement which begins so. */
export const preparing = (pattern) => new RegExp(String.fromCharCode(prepareCommand) + pattern);

/** A proxy to MySQL without TLS. Only reads of rows are prepared, so `reads` lists those, and `link.read` is the latest. */
export async function startMysqlProxy(url = sourceUrl) {
  const through = new URL(url);
  const proxy = await startTcpProxy(Number(through.port));
  through.port = proxy.port;
  const reads = [];
  proxy.onRequest = (chunk, link) => {
    for (let at = 0; at + 4 < chunk.length; at += 4 + chunk.readUIntLE(at, 3)) {
      if (chunk[at + 3] !== 0 || chunk[at + 4] !== prepareCommand) continue;
      reads.push((link.read = chunk.toString('utf8', at + 5, at + 4 + chunk.readUIntLE(at, 3))));
    }
  };
  /** The tables of a database whose rows were read since the last call. */
  const tablesRead = (database) => {
    const names = reads.splice(0).map((read) => new RegExp(`FROM \`${database}\`.\`(\\w+)\``).exec(read)?.[1]);
    return [...new Set(names.filter(Boolean))].sort();
  };
  return Object.assign(proxy, { url: withoutTls(through.href), reads, tablesRead });
}

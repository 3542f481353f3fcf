import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, test } from '@jest/globals';
import { freePorts, startServer } from '../../workers/server-process.ts';

/** Listens on a port, closes it again, and returns its number. The port 0 asks the kernel for any free port. */
async function listenOnce(port) {
  const server = createServer().listen(port, '127.0.0.1');
  await once(server, 'listening');
  const bound = server.address().port;
  await once(server.close(), 'close');
  return bound;
}

test('the kernel gives a reserved port to no other listener, but a server can bind that port by number', async () => {
  const reserved = await freePorts(100);
  expect(new Set(reserved).size).toBe(100);
  // Linux picks among about 7,000 ports, so without the reservation about 15 of the 1,000 listeners below would get
  // a reserved port.
  const givenToOthers = [];
  for (let count = 0; count < 1000; count++) givenToOthers.push(await listenOnce(0));
  expect(givenToOthers.filter((port) => reserved.includes(port))).toEqual([]);
  expect(await Promise.all(reserved.map(listenOnce))).toEqual(reserved);
});

const ready = () => Promise.reject(new Error('still starting'));

test('a server that exits is reported with its last output', async () => {
  await expect(startServer('sh', ['-c', 'echo no such flag >&2; sleep 0.2; exit 1'], { ready })).rejects.toThrow(
    'sh exited with code 1 before it was ready: no such flag',
  );
});

test('a server that does not become ready is reported with the time that it was given', async () => {
  await expect(startServer('sleep', ['600'], { ready, startLimitMs: 100 })).rejects.toThrow(
    /^sleep was not ready after \S+: /,
  );
});

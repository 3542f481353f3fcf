import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants } from 'node:fs';
import { connect, createServer, type AddressInfo } from 'node:net';
import { delimiter, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { formatAge } from '../contract/units.ts';

/** Where a checkout installs the programs that it did not find on PATH. */
export const toolsFolder = fileURLToPath(new URL('../../.tools', import.meta.url));

export function findProgram(name: string, accept: (path: string) => boolean = () => true): string | undefined {
  const folders = [...(process.env.PATH ?? '').split(delimiter).filter(Boolean), join(toolsFolder, 'default', 'bin')];
  return folders.map((folder) => join(folder, name)).find((path) => isExecutable(path) && accept(path));
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/**
 * Finds a free loopback port and reserves it. A server can take seconds to bind its port, and meanwhile the kernel could
 * give that port to another process. So this function accepts one connection and closes it, which leaves the port in
 * TIME_WAIT, on Linux for a minute. The kernel does not hand out such a port, but a server that asks for the port by
 * number can bind it.
 */
async function reservePort(): Promise<number> {
  const server = createServer((accepted) => accepted.end()).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(connect(port, '127.0.0.1').resume(), 'close');
  await once(server.close(), 'close');
  return port;
}

/** Reserves `count` different loopback ports for servers that are about to start, and returns their numbers. */
export const freePorts = (count: number): Promise<number[]> => Promise.all(Array.from({ length: count }, reservePort));

export interface ServerProcess {
  stop(): Promise<void>;
}

interface ServerOptions {
  env?: Record<string, string>;
  /** Rejects until the server can serve. */
  ready: () => Promise<unknown>;
  /** How long the server may take to become ready. The default is 90 seconds. */
  startLimitMs?: number;
}

// A shell script that runs the server, and kills it when the shell's standard input closes. The kernel closes that pipe
// however this process ends. Every server started here holds throwaway state, so none needs a graceful stop.
const guard = 'exec 3<&0; "$@" & server=$!; { read -r _ <&3; kill -KILL $server; } >/dev/null 2>&1 & wait $server';

/** Starts a server that cannot outlive this process, in a process group of its own so that Ctrl-C reaches us first. */
export async function startServer(program: string, args: string[], options: ServerOptions): Promise<ServerProcess> {
  const child = spawn('/bin/sh', ['-c', guard, 'sh', program, ...args], {
    detached: true,
    env: { ...process.env, ...options.env },
    stdio: ['pipe', 'ignore', 'pipe'],
  });
  let lastOutput = '';
  child.stderr.on('data', (chunk: Buffer) => (lastOutput = (lastOutput + chunk.toString()).slice(-2000)));
  const exited = once(child, 'exit');
  const stop = async (): Promise<void> => {
    child.stdin.destroy();
    await exited;
  };

  const { startLimitMs = 90_000 } = options;
  const startedAt = Date.now();
  for (;;) {
    try {
      await options.ready();
      return { stop };
    } catch (cause) {
      const waitedMs = Date.now() - startedAt;
      if (child.exitCode !== null || waitedMs > startLimitMs) {
        const failure =
          child.exitCode === null
            ? `was not ready after ${formatAge(waitedMs)}`
            : `exited with code ${child.exitCode} before it was ready`;
        await stop();
        throw new Error(`${program} ${failure}: ${lastOutput.trim() || String(cause)}`, { cause });
      }
      // The checks get rarer as the wait grows, because each check uses CPU time that the server needs for starting.
      await sleep(Math.max(50, waitedMs / 50));
    }
  }
}

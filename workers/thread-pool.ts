import { setFlagsFromString } from 'node:v8';
import { MessageChannel } from 'node:worker_threads';
import { Piscina } from 'piscina';
import type { RunOnThread } from '../activities/data.ts';
import { WordedError } from '../activities/worded-error.ts';
import { partBytesFor } from '../engine/run/part-size.ts';
import { releaseHeap } from './heap.ts';
import type { WorkerSettings } from './settings.ts';
import type { ThreadReply, ThreadRequest } from './thread.ts';

export interface ThreadPool {
  run: RunOnThread;
  close(): Promise<void>;
}

/** What a thread's code and tables take of its heap. */
const baseHeapMb = 16;

/** A thread that has not stopped this long after it was told to is replaced. */
const stopMs = 15_000;

/** Copies run on threads of their own, so that they use every core and never delay a heartbeat. */
export function startThreadPool({ threads, memory, allowed }: WorkerSettings): ThreadPool {
  // V8 counts a part's pages against a thread's small heap, and would collect all of that for every 8 MB of them, at a
  // sixth of a copy's CPU. A thread's resourceLimits cannot raise that threshold. It holds for threads started later.
  setFlagsFromString(`--initial-old-space-size=${baseHeapMb + Math.floor(partBytesFor(memory / threads) / 2 ** 20)}`);
  // On a large machine V8 lets a heap grow to four times what is live, and a run of many tables has much that is.
  setFlagsFromString('--heap-growing-percent=30');
  const pool = new Piscina<ThreadRequest, ThreadReply>({
    filename: new URL('./thread.js', import.meta.url).href,
    minThreads: threads,
    maxThreads: threads,
    // An idle thread must still run its event loop, or it could not close its connections to S3.
    atomics: 'disabled',
  });

  const run: RunOnThread = async (task, signal, report) => {
    signal.throwIfAborted();
    releaseHeap();
    const { port1: port, port2 } = new MessageChannel();
    const killed = new AbortController();
    let grace: NodeJS.Timeout | undefined;
    const stop = (): void => {
      port.postMessage('stop');
      grace = setTimeout(() => killed.abort(), stopMs);
    };
    signal.addEventListener('abort', stop);
    port.on('message', report);
    try {
      const reply = await pool.run(
        { task, allowed, memory: memory / threads, port: port2 },
        { transferList: [port2], signal: killed.signal },
      );
      if (reply.progress) report(reply.progress);
      if ('result' in reply) return reply.result;
      throw new WordedError(reply.error);
    } finally {
      clearTimeout(grace);
      signal.removeEventListener('abort', stop);
      port.off('message', report).close();
    }
  };
  return { run, close: () => pool.destroy() };
}

import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { isMainThread } from 'node:worker_threads';

// One step of a run with 20,000 tables leaves 150 MB of garbage in a thread's heap. V8 collects it only when that
// thread next allocates, so it would add to the memory of the following steps, which run on other threads.

/**
 * The heap size, in bytes, above which `releaseHeap` forces a garbage collection. It is about twice the live data that a
 * thread holds between tasks, which is 25 MB on a copy thread and 50 MB on the main thread.
 */
const largeHeap = (isMainThread ? 96 : 48) * 2 ** 20;

setFlagsFromString('--expose-gc');
const collect = runInNewContext('gc') as () => void;

/** Collects this thread's garbage if its heap is large. Call it when the work moves on to another thread. */
export function releaseHeap(): void {
  if (getHeapStatistics().used_heap_size > largeHeap) setImmediate(collect);
}

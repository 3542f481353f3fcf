import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { isMainThread } from 'node:worker_threads';

// One step of a run with 20,000 tables leaves 150 MB of garbage in a thread's heap. V8 collects it only when that
// thread next allocates, so it would add to the memory of the following steps, which run on other threads.

/** Between tasks, a copy thread holds about 25 MB of live data, and the main thread about twice as much. */
const largeHeap = (isMainThread ? 96 : 48) * 2 ** 20;

setFlagsFromString('--expose-gc');
const collect = runInNewContext('gc') as () => void;

/** Collects this thread's garbage if its heap is large. Call it when the work moves on to another thread. */
export function releaseHeap(): void {
  if (getHeapStatistics().used_heap_size > largeHeap) setImmediate(collect);
}

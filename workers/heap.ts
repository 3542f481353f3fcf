import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

// A step of a run with 20,000 tables fills 150 MB of a thread's heap. V8 collects that only when the thread next allocates, so
// it would count beside the following steps, which run on other threads.

const largeHeap = 96 * 2 ** 20;

setFlagsFromString('--expose-gc');
const collect = runInNewContext('gc') as () => void;

/** For when a thread hands the work on to another. */
export function releaseHeap(): void {
  if (getHeapStatistics().used_heap_size > largeHeap) setImmediate(collect);
}

/** `memory` is a thread's share of the worker's: for two parts, and those that the collector has yet to free. */
export const partBytesFor = (memory: number): number => Math.min(64 * 2 ** 20, memory / 4);

/** A range may have this many parts of under a quarter of the full size. One more, and they are merged. */
export const maxSmallParts = 3;

/** `memory` is a thread's share of the worker's: for two parts, and those that the collector has yet to free. */
export const partBytesFor = (memory: number): number => Math.min(64 * 2 ** 20, memory / 4);

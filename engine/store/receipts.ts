import { createHash } from 'node:crypto';
import { permanentError, transientError, usageError } from '../../contract/errors.ts';
import type { Store } from './store.ts';

export const sha256Of = (bytes: Uint8Array): string => createHash('sha256').update(bytes).digest('hex');

export const toJson = (value: unknown): Buffer => Buffer.from(`${JSON.stringify(value, null, 1)}\n`);

function parse<Value>(store: Store, key: string, bytes: Buffer): Value {
  try {
    return JSON.parse(bytes.toString()) as Value;
  } catch {
    throw permanentError(`${store.url}/${key} is damaged: it is not JSON. Start a new run.`);
  }
}

export async function readReceipt<Value>(store: Store, key: string): Promise<Value | undefined> {
  const bytes = await store.get(key);
  return bytes && parse<Value>(store, key, bytes);
}

/** Writes these bytes unless the key is taken, and returns whichever bytes stand there now. */
export async function fixBytes(store: Store, key: string, bytes: Buffer): Promise<Buffer> {
  const winner = (await store.putIfAbsent(key, bytes)) ? bytes : await store.get(key);
  if (winner) return winner;
  throw transientError(`${store.url}/${key} was removed while it was being written.`);
}

/** Fixes the outcome of a step. Whichever attempt comes first wins, and every attempt goes on from the winner's. */
export async function fixReceipt<Value>(store: Store, key: string, value: Value): Promise<Value> {
  return parse<Value>(store, key, await fixBytes(store, key, toJson(value)));
}

/** Some S3 servers ignore `If-None-Match`, and on those a late attempt could replace a winner. */
export async function assertWritesOnce(store: Store, key: string, existing: unknown): Promise<void> {
  if (!(await store.putIfAbsent(key, toJson(existing)))) return;
  throw usageError(`${store.url} ignores If-None-Match, so a retry could corrupt a snapshot. Upgrade that S3 server.`);
}

import { createHmac, createSecretKey } from 'node:crypto';
import { usageError } from '../../contract/errors.ts';
import type { Mask } from '../../contract/manifest.ts';
import { Column } from '../columns/batch.ts';
import { readVariable } from '../mysql/endpoint.ts';

// What stands for a masked value. docs/exclusions.md describes the hash, which may never change.

const variable = 'RANGESNAP_MASK_KEY';
/** 80 bits, in one letter case so that no collation takes two hashes for one. */
export const hashLength = 16;
const alphabet = Buffer.from('abcdefghijklmnopqrstuvwxyz234567');

function findKey(): string {
  const key = readVariable(variable)?.text.trim();
  if (key) return key;
  throw usageError(
    `${variable} is not set, and a hash needs a key. Set it, on every worker, to a long random secret, ` +
      `or set ${variable}_FILE to a file that holds one.`,
  );
}

const checkOf = (key: string): string => createHmac('sha512', key).update('key check').digest('hex').slice(0, 16);

/** Of this worker's key. */
export const keyCheck = (): string => checkOf(findKey());

/** Returns what appends to one column the hash of each value of another. */
export function hasher({ length, keyCheck }: Mask & { method: 'hash' }): (values: Column, hashes: Column) => void {
  const key = findKey();
  if (checkOf(key) !== keyCheck) {
    throw usageError(`This worker's ${variable} is not the key that the run began with. Give every worker the same.`);
  }
  const [secret, text] = [createSecretKey(Buffer.from(key)), Buffer.alloc(length)];
  return (values, hashes) => {
    for (let index = 0; index < values.count; index++) {
      const digest = createHmac('sha256', secret).update(values.bytesAt(index)).digest();
      for (let at = 0; at < Math.min(length, hashLength); at++)
        text[at] = alphabet.readUInt8(digest.readUInt8(at) & 31);
      hashes.appendBytes(text);
    }
  };
}

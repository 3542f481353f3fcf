import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { incurableError, transientError, usageError } from '../../contract/errors.ts';
import { printable } from '../../contract/names.ts';
import { assertSameRelease } from '../../contract/release.ts';
import type { Store } from './store.ts';

export const sha256Of = (bytes: Uint8Array): string => createHash('sha256').update(bytes).digest('hex');

export const toJson = (value: unknown): Buffer => Buffer.from(`${JSON.stringify(value, null, 1)}\n`);

/** Whether two values are equal once stored as JSON, which drops undefined properties. */
export const isSameJson = (one: unknown, other: unknown): boolean =>
  isDeepStrictEqual(JSON.parse(JSON.stringify([one])), JSON.parse(JSON.stringify([other])));

/**
 * Describes a receipt, which is a JSON document that one step of a run leaves for later steps: its name in messages,
 * its key in the store, and its schema.
 */
export interface Receipt<Value> {
  name: string;
  key: string;
  schema: z.ZodType<Value>;
  /** The schema of the receipt's `tables` field. Set only by `declareReceiptOfTables`. */
  tables?: z.ZodType<unknown[]>;
}

/** Declares one kind of receipt. Returns a function that gives the Receipt of a particular run, table or range. */
export const declareReceipt =
  <Value, Owner extends unknown[]>(name: string, keyOf: (...owner: Owner) => string, schema: z.ZodType<Value>) =>
  (...owner: Owner): Receipt<Value> => ({ name, key: keyOf(...owner), schema });

/**
 * Declares a receipt that has an entry for each of a run's tables. Encoding or parsing thousands of entries at once holds three
 * copies of them, so such a receipt is stored as lines of JSON. Each line but the last is a list of tables. The last line is the
 * receipt's object, whose `tables` field holds the tables that no earlier line has. A receipt that was cut off therefore never passes for a whole one.
 */
export const declareReceiptOfTables =
  <Value, Owner extends unknown[]>(
    name: string,
    keyOf: (...owner: Owner) => string,
    schema: z.ZodType<Value> & { shape: { tables: z.ZodType<unknown[]> } },
  ) =>
  (...owner: Owner): Receipt<Value> => ({ name, key: keyOf(...owner), schema, tables: schema.shape.tables });

const tablesPerLine = 200;

export function encodeReceipt<Value>({ schema, tables: tablesSchema }: Receipt<Value>, value: Value): Buffer {
  if (!tablesSchema) return Buffer.from(JSON.stringify(z.encode(schema, value)));
  const { tables } = value as { tables: unknown[] };
  const lines: Buffer[] = [];
  let first = 0;
  for (; tables.length - first > tablesPerLine; first += tablesPerLine) {
    const some = z.encode(tablesSchema, tables.slice(first, first + tablesPerLine));
    lines.push(Buffer.from(`${JSON.stringify(some)}\n`));
  }
  lines.push(Buffer.from(JSON.stringify(z.encode(schema, { ...value, tables: tables.slice(first) }))));
  return Buffer.concat(lines);
}

/** Parses JSON, and returns undefined if the text is not valid JSON. */
export function parseJson(text: Buffer | string): unknown {
  try {
    return JSON.parse(text.toString());
  } catch {
    return undefined;
  }
}

/**
 * Describes a validation error by its first wrong field. The field's value is left out, because it could be a row's
 * key.
 */
export function whatIsWrong({ issues: [issue] }: z.ZodError): string {
  return issue?.path.length ? `its ${printable(issue.path.join('.'))} is wrong` : 'it is not JSON of the right form';
}

/** Parses and validates a receipt. `holder` names the place that holds the receipt, for the error message. */
export function decodeReceipt<Value>(
  holder: string,
  { name, key, schema, tables: tablesSchema }: Receipt<Value>,
  text: Buffer | string,
): Value {
  const parse = <Parsed>(by: z.ZodType<Parsed>, json: Buffer | string): Parsed => {
    const parsed = by.safeParse(parseJson(json));
    if (parsed.success) return parsed.data;
    throw incurableError(
      `The ${name} receipt ${holder}/${key} is damaged: ${whatIsWrong(parsed.error)}. Start a new run.`,
    );
  };
  if (!tablesSchema || typeof text === 'string') return parse(schema, text);
  const tables: unknown[] = [];
  let start = 0;
  for (let end; (end = text.indexOf('\n', start)) >= 0; start = end + 1) {
    tables.push(...parse(tablesSchema, text.subarray(start, end)));
  }
  const document = parse(schema, text.subarray(start)) as Value & { tables: unknown[] };
  return { ...document, tables: tables.concat(document.tables) };
}

/** The map that holds a receipt in memory, if the store does so. Such a receipt is never encoded. */
function holderOf<Value>({ heldReceipts }: Store, { key }: Receipt<Value>): Map<string, Value> | undefined {
  return heldReceipts && key.startsWith(heldReceipts.folder) ? (heldReceipts.values as Map<string, Value>) : undefined;
}

export async function readReceipt<Value>(store: Store, receipt: Receipt<Value>): Promise<Value | undefined> {
  const holder = holderOf(store, receipt);
  if (holder) return holder.get(receipt.key);
  const bytes = await store.get(receipt.key);
  return bytes && decodeReceipt(store.url, receipt, bytes);
}

/**
 * Reads the receipt that a run wrote at its start. The rangesnap release is checked before the schema, because a
 * receipt from another release may have any shape.
 */
export async function readStartReceipt<Value>(store: Store, receipt: Receipt<Value>): Promise<Value | undefined> {
  const bytes = await store.get(receipt.key);
  const json = bytes && parseJson(bytes);
  if (json !== undefined) assertSameRelease(json);
  return bytes && decodeReceipt(store.url, receipt, bytes);
}

/** Reads a receipt that an earlier step must have written, and fails if the receipt is missing. */
export async function needReceipt<Value>(store: Store, receipt: Receipt<Value>): Promise<Value> {
  const value = await readReceipt(store, receipt);
  if (value !== undefined) return value;
  throw incurableError(`${store.url}/${receipt.key} is missing. Something removed this run's work; start a new run.`);
}

/**
 * Writes a receipt unconditionally. Use this only if no other attempt writes the same key, or if the last write should
 * win.
 */
export async function putReceipt<Value>(store: Store, receipt: Receipt<Value>, value: Value): Promise<void> {
  const holder = holderOf(store, receipt);
  if (holder) holder.set(receipt.key, value);
  else await store.put(receipt.key, [encodeReceipt(receipt, value)]);
}

/** Writes the bytes unless the key already exists. Returns the bytes that the key holds afterwards. */
export async function fixBytes(store: Store, key: string, bytes: Buffer): Promise<Buffer> {
  const winner = (await store.putIfAbsent(key, bytes)) ? bytes : await store.get(key);
  if (winner) return winner;
  throw transientError(`${store.url}/${key} was removed while it was being written. Try again.`);
}

/**
 * Records a step's outcome exactly once. The first attempt to write wins, and every attempt gets the winner's value
 * back and continues from that value.
 */
export async function writeReceiptOnce<Value>(
  store: Store,
  receipt: Receipt<Value>,
  value: NoInfer<Value>,
): Promise<Value> {
  const holder = holderOf(store, receipt);
  if (holder) {
    const winner = holder.get(receipt.key) ?? value;
    holder.set(receipt.key, winner);
    return winner;
  }
  return decodeReceipt(store.url, receipt, await fixBytes(store, receipt.key, encodeReceipt(receipt, value)));
}

/** Like `writeReceiptOnce`, for a large receipt whose winning value the caller does not need. */
export async function putReceiptIfAbsent<Value>(
  store: Store,
  receipt: Receipt<Value>,
  value: NoInfer<Value>,
): Promise<void> {
  if (holderOf(store, receipt)) await writeReceiptOnce(store, receipt, value);
  else await store.putIfAbsent(receipt.key, encodeReceipt(receipt, value));
}

/**
 * Checks that the store refuses to overwrite an existing key. Some S3 servers ignore `If-None-Match`, and there a late
 * attempt could replace the receipt of the attempt that won.
 */
export async function assertWritesOnce(store: Store, key: string, existing: Buffer): Promise<void> {
  if (!(await store.putIfAbsent(key, existing))) return;
  throw usageError(`${store.url} ignores If-None-Match, so a retry could corrupt a snapshot. Upgrade that S3 server.`);
}

/** Checks that the store honours `If-Match`. Without that, a late write could set a mirror's version hint back to an old version. */
export async function assertComparesVersions(store: Store, key: string, existing: Buffer): Promise<void> {
  if (!(await store.ignoresIfMatch?.(key, existing))) return;
  throw usageError(
    `${store.url} ignores If-Match, so readers of a mirror could be sent back to old rows. Upgrade that S3 server.`,
  );
}

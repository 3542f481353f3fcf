import { createHash } from 'node:crypto';
import type { TableName } from '../../contract/names.ts';

const maxNameLength = 200;

/**
 * A database's or table's name as a folder. Each byte outside `[A-Za-z0-9_-]`, and a leading `_` that Spark and Athena
 * would skip, becomes `@` and two hex digits. `%` would be decoded by readers that take paths as URLs.
 */
export function escapeName(name: string): string {
  const escaped = name.replace(/^_|[^\w-]/gu, (text) => Buffer.from(text).toString('hex').replace(/../g, '@$&'));
  if (escaped.length <= maxNameLength) return escaped;
  // File systems take 255 bytes. No other name has `@@` in it.
  return `${escaped.slice(0, maxNameLength - 40)}@@${createHash('sha256').update(name).digest('hex').slice(0, 32)}`;
}

const tablePath = ({ database, table }: TableName): string => `${escapeName(database)}/${escapeName(table)}`;

export const snapshotKeys = {
  manifest: (id: string): string => `${id}/manifest.json`,
  index: (id: string, table: TableName): string => `${id}/index/${tablePath(table)}.json`,
  data: (id: string, table: TableName): string => `${id}/data/${tablePath(table)}`,
};

/** Under `_work/`, a table goes by its place in the run's list. */
export const workKeys = {
  root: '_work',
  folder: (id: string): string => `_work/${id}`,
  start: (id: string): string => `_work/${id}/start.json`,
  tables: (id: string): string => `_work/${id}/tables.json`,
  plan: (id: string, table: number): string => `_work/${id}/plan/${table}.json`,
  jobs: (id: string): string => `_work/${id}/jobs.json`,
  receipt: (id: string, table: number, range: number, step: number): string =>
    `_work/${id}/receipts/${table}-${range}-${step}.json`,
  parts: (id: string): string => `_work/${id}/parts`,
  checkpoints: (id: string): string => `_work/${id}/follow`,
  keys: (id: string): string => `_work/${id}/keys`,
  /** Names the attempt that sealed the run. Under that name lie its outcome, its jobs and each dirty range's order. */
  seal: (id: string): string => `_work/${id}/seal.json`,
  sealed: (id: string, attempt: string): string => `_work/${id}/seal/${attempt}/sealed.json`,
  order: (id: string, attempt: string, table: number, range: number): string =>
    `_work/${id}/seal/${attempt}/${table}-${range}.json`,
  patched: (id: string, table: number, range: number): string => `_work/${id}/patched/${table}-${range}.json`,
  /** Whether the run is published or abandoned: whoever writes it first decides. */
  fate: (id: string): string => `_work/${id}/fate.json`,
  /** A refresh names its base in the first of these, and a prune the snapshot that it is about to remove in the second. */
  claims: (id: string): string => `_work/${id}/base`,
  pruning: (id: string): string => `_work/${id}/pruning`,
  /** How far a refresh has looked without finding a change. */
  looked: '_work/looked/note.json',
  /** When a run last found the log unusable. */
  outage: '_work/looked/outage.json',
  verified: (id: string): string => `_work/${id}/verified.json`,
};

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

/** As much of `_work/` as a listing and a prune must know. The rest is in run/receipts.ts. */
export const workKeys = {
  root: '_work',
  folder: (id: string): string => `_work/${id}`,
  /** Without it, a run cannot go on. */
  start: (id: string): string => `_work/${id}/start.json`,
};

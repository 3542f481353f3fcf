import type { ColumnSchema } from '../../contract/manifest.ts';
import type { KeyColumn } from './key-column.ts';

// An index on `name(4)` is ordered by the prefixes, while a condition compares whole values, and the two orders can
// disagree. Under utf8mb4_0900_ai_ci 'ssb' follows 'ßa', but its two-character prefix precedes it, so the index skips
// that row for `name >= 'ßa'` and the condition drops it for `name < 'ßa'`. This file keeps ranges exact despite that.

/** Each character has one weight, so a prefix always sorts where its value does. */
const oneToOne = /(_bin|_general_ci|^latin1_swedish_ci)$/;
/** Characters may have several weights or none, but never depend on their neighbours, and there is one level. */
const contextFree = /^[a-z0-9]+_(0900_ai|unicode|unicode_520)_ci$/;

const needsCare = ({ collation }: ColumnSchema): boolean => collation !== undefined && !oneToOne.test(collation);

export const prefixIsSplittable = ({ collation }: ColumnSchema): boolean =>
  collation === undefined || oneToOne.test(collation) || contextFree.test(collation);

/**
 * Under a context-free collation, a row is out of order only if its prefix equals the start of the boundary's weights.
 * If no character of the boundary expands, those points are the boundary's own prefixes, which `prefixPoints` lists.
 */
export function isSafeBoundary(column: ColumnSchema, text: string): boolean {
  const letters = text.normalize('NFD').replace(/[\u0300-\u030c]/g, '');
  return !needsCare(column) || /^[ -~а-яА-Я\u4e00-\u9fa5]{0,255}$/.test(letters);
}

/** A condition that adds those points to what a range reads from the index, if there can be any. */
export function prefixPoints({ schema, quoted, rule, prefix }: KeyColumn, boundary: string): string | undefined {
  if (!prefix || !needsCare(schema)) return undefined;
  const lengths = Array.from({ length: Math.min(prefix, boundary.length / 2) + 1 }, (_, length) => length);
  return `${quoted} IN (${lengths.map((length) => `LEFT(${rule.literal(boundary)}, ${length})`).join(', ')})`;
}

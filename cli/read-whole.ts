import { printable } from '../contract/names.ts';
import type { ReadWhole } from '../contract/results.ts';
import { rowsIn } from '../contract/sums.ts';
import { countOf } from '../contract/units.ts';

/** Whether a note has already given each of these tables this reason. */
const isNoted = (notes: string[], names: string[], why: string): boolean =>
  notes.some((note) => {
    const named = note.slice(0, note.indexOf(': ')).split(', ');
    return note.includes(why) && names.every((name) => named.includes(name));
  });

/** One line for each reason, with all its tables, unless the notes say as much. */
export function readWholeLines(tables: ReadWhole[], notes: string[] = []): string[] {
  const byReason = new Map<string, ReadWhole[]>();
  for (const one of tables) byReason.set(one.why, [...(byReason.get(one.why) ?? []), one]);
  return [...byReason].flatMap(([why, group]) => {
    const names = group.map(({ table }) => table);
    if (isNoted(notes, names, why)) return [];
    return printable(`${names.join(', ')}: ${countOf(rowsIn(group), 'row')} read whole, because ${why}`);
  });
}

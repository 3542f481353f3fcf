import type { Manifest } from '../../../contract/manifest.ts';
import { findDamaged } from '../../repository/damage.ts';
import { selectionOf } from '../../repository/lineage.ts';
import { fateNotes, type Fate } from '../../run/fate.ts';
import type { Survey } from '../../run/receipts.ts';
import type { RunTable } from '../../run/stored-tables.ts';
import type { Store } from '../../store/store.ts';

const entryOf = (fate: Fate): Manifest['tables'][number] | undefined => ('base' in fate ? fate.base : undefined);

/**
 * The survey of a refresh that is going to run: with its origin, and with nothing carried over that is damaged. `full` has
 * the same tables, with the fates that a full snapshot would give them.
 */
export async function descend(store: Store, id: string, base: Manifest, full: Survey, survey: Survey): Promise<Survey> {
  const { start } = survey;
  const damaged = await findDamaged(
    store,
    base.id,
    survey.tables.flatMap(({ fate }) => entryOf(fate) ?? []),
  );
  const reason = { code: 'baseDamaged', base: base.id } as const;
  const cured: RunTable[] = [];
  const tables = survey.tables.map((table, tableNumber) => {
    const [entry, fresh] = [entryOf(table.fate), full.tables[tableNumber]?.fate];
    if (!entry || !damaged.has(entry) || !fresh) return table;
    cured.push({ ...table, fate: { kind: 'copied', reason } });
    return { ...table, fate: fresh.kind === 'copied' ? { ...fresh, reason } : fresh };
  });
  const wasStale = fateNotes(['stale'], survey.tables);
  const notes = [
    ...fateNotes(['copied'], cured),
    ...start.notes.flatMap((note) => (wasStale.includes(note) ? fateNotes(['stale'], tables) : note)),
  ];
  // A refresh that changes the selection must win over one that ran beside it, as a full snapshot does.
  const origin = selectionOf(start.input) === selectionOf(base.input) ? base.origin : id;
  const hasBase = tables.some(({ fate }) => entryOf(fate));
  return { ...survey, tables, start: { ...start, notes, origin, base: hasBase ? base.id : undefined } };
}

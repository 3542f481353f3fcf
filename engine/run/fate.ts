import type { Floor, ManifestTable } from '../../contract/manifest.ts';
import type { TableName } from '../../contract/names.ts';
import { notesOn, type Because, type Reason } from '../../contract/reasons.ts';

/** What happens to a table in a run. Inspecting sets it, and the log and the seal may turn it into a later one here. */
export type Fate =
  /** Its parts come from the base as they are, and keep their instant. */
  | { kind: 'stale'; base: ManifestTable }
  /** Its parts come from the base, and are patched with what has changed since `floor`. */
  | { kind: 'carried'; base: ManifestTable; floor: Floor }
  /** Its ranges are read in parallel, and patched if there is a `floor`. In a refresh, `reason` says why it is not carried. */
  | { kind: 'copied'; floor?: Floor; reason?: Reason }
  /** It is read whole, inside the sealing transaction. */
  | { kind: 'readInSeal'; reason: Reason }
  /** It is left out: gone from the source, unless there is another `reason`. */
  | { kind: 'dropped'; reason?: Reason };

export interface Fated {
  schema: TableName;
  fate: Fate;
}

/** From where the log's changes to a table count. Undefined if none does. */
export const floorOf = (fate: Fate): Floor | undefined =>
  fate.kind === 'carried' || fate.kind === 'copied' ? fate.floor : undefined;

export function reasonOf(fate: Fate): Reason | undefined {
  switch (fate.kind) {
    case 'stale':
      return { code: 'askedStale' };
    case 'carried':
      return undefined;
    case 'dropped':
      return fate.reason ?? { code: 'gone' };
    default:
      return fate.reason;
  }
}

/** The tables that have this fate for some reason. */
export const withFate = (kind: Fate['kind'], tables: Fated[]): Because[] =>
  tables.flatMap(({ schema: { database, table }, fate }) => {
    const reason = fate.kind === kind && reasonOf(fate);
    return reason ? { name: { database, table }, reason } : [];
  });

/** The notes on these fates, in their order. */
export const fateNotes = (kinds: Exclude<Fate['kind'], 'carried'>[], tables: Fated[]): string[] =>
  kinds.flatMap((kind) => notesOn(kind, withFate(kind, tables)));

import type { Floor } from '../contract/manifest.ts';
import { isSealed, paceOf } from '../contract/settings.ts';
import { findEndpoint } from './mysql/endpoint.ts';
import { overload } from './mysql/load.ts';
import { takeFloor } from './mysql/log/floor.ts';
import type { Session } from './mysql/session.ts';
import { workFormat, type RunInput, type RunTables, type Start } from './run.ts';
import { knownSerial, serialNotes } from './seal/serial.ts';
import { readSourceTables, type SourceOptions } from './source-tables.ts';
import { workKeys } from './store/layout.ts';
import { assertWritesOnce, fixReceipt } from './store/receipts.ts';
import type { Store } from './store/store.ts';

export interface Earlier extends Pick<SourceOptions, 'earlier'> {
  /** Those of the base's floors that the log still reaches. */
  floors(session: Session): Promise<Floor[]>;
}

/** What a run would begin with if it copied every table afresh. It writes nothing. */
export async function surveySource(input: RunInput, signal: AbortSignal, base?: Earlier): Promise<RunTables> {
  const startedAt = new Date().toISOString();
  let floor: Floor | undefined;
  const { server, tables, leftOut, cascades, ignoreCase } = await readSourceTables(
    findEndpoint('source', input.source),
    input,
    signal,
    {
      earlier: base?.earlier,
      async first(session, log) {
        // For its privilege, which every range would otherwise miss.
        if (input.maxReplicaLag !== undefined) await overload(session, paceOf(input));
        if (!log.obstacle) floor = await takeFloor(session, await base?.floors(session));
      },
    },
  );
  for (const table of tables) table.floor = isSealed(input) && !table.serial ? floor : undefined;
  return { start: { workFormat, input, server, startedAt, floor, notes: [] }, tables, leftOut, cascades, ignoreCase };
}

export async function beginRun(store: Store, id: string, survey: RunTables): Promise<Start> {
  const { start, tables } = survey;
  start.notes.push(...serialNotes(knownSerial(tables), paceOf(start.input).maxSerialBytes));
  const fixed = await fixReceipt(store, workKeys.tables(id), survey);
  await assertWritesOnce(store, workKeys.tables(id), fixed);
  return fixReceipt(store, workKeys.start(id), fixed.start);
}

import { transientError } from '../../../contract/errors.ts';
import type { Floor } from '../../../contract/manifest.ts';
import { isSealed, paceOf } from '../../../contract/settings.ts';
import { takeFloor } from '../../binlog/floor.ts';
import { noteOutage } from '../../changes/outage.ts';
import { findEndpoint } from '../../mysql/endpoint.ts';
import { overload } from '../../mysql/load.ts';
import type { Session } from '../../mysql/session.ts';
import { workKeys } from '../../repository/layout.ts';
import { hasManifest } from '../../repository/read-manifest.ts';
import { workFormat, type RunInput, type RunTables, type Start } from '../../run/run.ts';
import { assertWritesOnce, fixReceipt } from '../../store/receipts.ts';
import type { Store } from '../../store/store.ts';
import { knownSerial, serialNotes } from './serial.ts';
import { readSourceTables, type SourceOptions } from './source-tables.ts';

export interface Earlier extends Pick<SourceOptions, 'earlier'> {
  /** Those of the base's floors that the log still reaches. */
  floors(session: Session): Promise<Floor[]>;
}

/** What a run would begin with if it copied every table afresh. It writes no work. */
export async function surveySource(
  store: Store,
  input: RunInput,
  signal: AbortSignal,
  base?: Earlier,
): Promise<RunTables> {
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
        if (log.obstacle) await noteOutage(store);
        else floor = await takeFloor(session, await base?.floors(session));
      },
    },
  );
  for (const table of tables) table.floor = isSealed(input) && !table.serial ? floor : undefined;
  return { start: { workFormat, input, server, startedAt, floor, notes: [] }, tables, leftOut, cascades, ignoreCase };
}

export async function beginRun(store: Store, id: string, survey: RunTables): Promise<Start> {
  const { start, tables } = survey;
  start.notes.push(...serialNotes(knownSerial(tables), paceOf(start.input).maxSerialBytes));
  if (start.base) await claim(store, id, start.base);
  const fixed = await fixReceipt(store, workKeys.tables(id), survey);
  await assertWritesOnce(store, workKeys.tables(id), fixed);
  return fixReceipt(store, workKeys.start(id), fixed.start);
}

/** A prune says what it will remove and then looks for claims, so one of the two always sees the other. */
async function claim(store: Store, id: string, base: string): Promise<void> {
  await store.put(`${workKeys.claims(id)}/${base}`, [Buffer.from('\n')]);
  if ((await store.list(workKeys.pruning(base))).length === 0 && (await hasManifest(store, base))) return;
  throw transientError(`The snapshot ${base} is being pruned, so a newer one must have appeared.`);
}

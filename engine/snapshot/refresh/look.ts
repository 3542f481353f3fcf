import { isDeepStrictEqual } from 'node:util';
import { transientError } from '../../../contract/errors.ts';
import type { Manifest } from '../../../contract/manifest.ts';
import { nameKey, type TableName } from '../../../contract/names.ts';
import { LogLost, LogReader, type Place } from '../../binlog/log-reader.ts';
import { oldest } from '../../binlog/position.ts';
import { logEnd } from '../../binlog/status.ts';
import { Changes } from '../../changes/changes.ts';
import { findEndpoint } from '../../mysql/endpoint.ts';
import { withSession } from '../../mysql/session.ts';
import { workKeys } from '../../repository/layout.ts';
import type { RunTables } from '../../run/run.ts';
import { readReceipt, toJson } from '../../store/receipts.ts';
import type { Store } from '../../store/store.ts';

/** It only decides whether a refresh runs. One that does follows the log from its base's own floors. */
interface Note {
  /** What was looked for. */
  subject: { base: string; server: string; tables: string[] };
  position: Place;
}

const found = transientError('A change was found.');

/** Whether any table that `counts` has changed since the base. If none has, it notes how far it looked. */
export async function hasChanged(
  store: Store,
  base: Manifest,
  survey: RunTables,
  counts: (name: TableName) => boolean,
  signal: AbortSignal,
): Promise<boolean> {
  const { start, ignoreCase } = survey;
  const tables = survey.tables.filter(({ schema }) => counts(schema));
  if (tables.length === 0) return false;
  const subject = {
    base: base.id,
    server: start.server.id,
    tables: tables.map(({ schema }) => nameKey(schema, ignoreCase)).sort(),
  };
  const note = await readReceipt<Note>(store, workKeys.looked);
  const looked = note && isDeepStrictEqual(note.subject, subject) ? note.position : undefined;
  if (tables.some((table) => table.serial !== undefined || (!table.base && !looked))) return true;

  const floors = tables.map((table): Place => looked ?? table.floor!);
  const server = { endpoint: findEndpoint('source', start.input.source), id: start.server.id };
  const reader = new LogReader({ server, signal }, oldest(floors));
  let isDirty = false;
  const mark = (): void => void (isDirty = true);
  const pause = (): undefined => {
    if (isDirty) throw found;
  };
  const changes = new Changes({ ...survey, tables }, reader.position, {
    floors,
    prepared: new Map(),
    key: mark,
    whole: mark,
    pause,
  });
  try {
    await reader.readTo(await withSession(server, signal, logEnd), changes.onEvent);
  } catch (error) {
    if (error === found || error instanceof LogLost) return true;
    throw error;
  }
  await store.put(workKeys.looked, [toJson({ subject, position: reader.position } satisfies Note)]);
  return false;
}

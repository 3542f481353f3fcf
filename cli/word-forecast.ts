import type { TableName } from '../contract/names.ts';
import { notesOn, wordReason } from '../contract/reasons.ts';
import { formatAge } from '../contract/units.ts';
import type { Forecast } from '../engine/snapshot/inspect/forecast.ts';

/** A forecast as `plan --json` prints it. */
export interface WordedForecast extends Omit<Forecast, 'serial'> {
  log: string;
  serial: (TableName & { reason: string; always: boolean })[];
  notes: string[];
}

export function wordForecast({ isUsable, retentionSeconds, serial }: Forecast): WordedForecast {
  const kept =
    retentionSeconds > 0 ? `kept for ${formatAge(1000 * retentionSeconds)}` : 'with no expiry set on the server';
  return {
    ...{ isUsable, retentionSeconds, log: isUsable ? `usable, ${kept}.` : 'not usable.' },
    serial: serial.map(({ name: { database, table }, reason, always }) => ({
      database,
      table,
      reason: wordReason(reason),
      always,
    })),
    notes: [
      ...notesOn(
        'readInSeal',
        serial.filter(({ always }) => always),
      ),
      ...notesOn(
        'readInSealIfWritten',
        serial.filter(({ always }) => !always),
      ),
    ],
  };
}

import { exitCodes, usageError, verificationError } from '../contract/errors.ts';
import { countOf, formatSize, parseAge } from '../contract/units.ts';
import { findSnapshot, NoSnapshot, splitSnapshot } from '../engine/repository/find-snapshot.ts';
import { encodingNotes, staleNotes } from '../engine/repository/read-manifest.ts';
import { verifySnapshot } from '../engine/repository/verify-snapshot.ts';
import { openStore } from '../engine/store/destination.ts';
import { print, printJson, say } from './output.ts';

export async function run(
  snapshot: string,
  options: { deep?: boolean; maxAge?: string; json?: boolean },
): Promise<void> {
  const { deep = false, maxAge, json } = options;
  const maxAgeMs = maxAge === undefined ? undefined : parseAge(maxAge);
  if (maxAge !== undefined && maxAgeMs === undefined)
    throw usageError('--max-age must be a length of time such as 26h.');
  const named = splitSnapshot(snapshot, process.cwd());
  const store = await openStore(named.destination);
  const { manifest, url } = await findSnapshot(store, named.id).catch((error: unknown) => {
    // To a monitor, no snapshot is as bad as a damaged one.
    throw error instanceof NoSnapshot ? verificationError(error.message) : error;
  });

  let saidAt = Date.now();
  const onPart = (done: number, total: number): void => {
    if (Date.now() < saidAt + 5000) return;
    saidAt = Date.now();
    say(`Checked ${done} of ${countOf(total, 'part')}.`);
  };
  const { problems, strays } = await verifySnapshot(store, manifest, { deep, maxAgeMs, onPart });
  const ok = problems.length === 0;
  if (!ok) process.exitCode = exitCodes.verification;
  const { id, tables, rows, bytes } = manifest;
  const notes = [...staleNotes(tables), ...encodingNotes(tables)];
  if (json) return printJson({ id, url, ok, deep, tables: tables.length, rows, bytes, problems, strays, notes });

  for (const line of [...problems, ...notes, ...strays.map((stray) => `Stray file: ${stray}`)]) print(line);
  const checked = deep ? 'every hash and page checked' : 'sizes and row counts checked';
  const facts = `${countOf(rows, 'row')} of ${countOf(tables.length, 'table')}, ${formatSize(bytes)}, ${checked}`;
  print(ok ? `${url} is whole: ${facts}` : `${url} failed verification: ${countOf(problems.length, 'problem')}`);
}

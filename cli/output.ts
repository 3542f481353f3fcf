import { fstatSync } from 'node:fs';

/** Results go to stdout. */
export const print = (text: string): void => void process.stdout.write(`${text}\n`);

export const printJson = (value: unknown): void => print(JSON.stringify(value));

/** Everything else goes to stderr. */
export const say = (text: string): void => void process.stderr.write(`${text}\n`);

const notesSaid = new Set<string>();

/** Keeps a note that has gone to stderr out of the result, if both go to the same screen or file. */
export function markSaid(note: string): void {
  const [out, error] = [fstatSync(1), fstatSync(2)];
  if (out.dev === error.dev && out.ino === error.ino) notesSaid.add(note);
}

export const unsaid = (notes: string[]): string[] => notes.filter((note) => !notesSaid.has(note));

/** Lines up rows of cells; the columns in `right` to the right. */
export function alignColumns(rows: string[][], right: number[] = []): string[] {
  const widths: number[] = [];
  for (const row of rows) row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)));
  const pad = (cell: string, column: number): string =>
    cell[right.includes(column) ? 'padStart' : 'padEnd'](widths[column] ?? 0);
  return rows.map((row) => row.map(pad).join('  ').trimEnd());
}

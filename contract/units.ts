import { sum } from './sums.ts';

const millisecondsPer: Record<string, number> = { ms: 1, s: 1e3, m: 6e4, h: 36e5, d: 864e5, w: 6048e5 };

/** Bytes in `512`, `64KB` or `1.5GiB`. As in MySQL's settings, K, M, G and T are powers of 1,024. */
export function parseSize(text: string): number | undefined {
  const match = /^(\d+(?:\.\d+)?) ?(?:([kmgt])(?:i?b)?|b)?$/i.exec(text.trim());
  if (!match) return undefined;
  const [, count, prefix = '-'] = match;
  return Math.round(Number(count) * 1024 ** '-kmgt'.indexOf(prefix.toLowerCase()));
}

/** Milliseconds in `0`, `90s` or `1h30m`. */
export function parseAge(text: string): number | undefined {
  if (text === '0') return 0;
  if (!/^(\d+(\.\d+)?(ms|s|m|h|d|w))+$/.test(text)) return undefined;
  const terms = Object.entries(millisecondsPer).flatMap(([unit, milliseconds]) =>
    [...text.matchAll(new RegExp(`[\\d.]+(?=${unit}(?![a-z]))`, 'g'))].map(([count]) => Number(count) * milliseconds),
  );
  return Math.round(sum(terms));
}

const unitWords: [string, RegExp][] = [
  ['ms', /^(ms|msecs?|milliseconds?)$/i],
  ['s', /^(s|secs?|seconds?)$/i],
  // A lone capital M stays unchanged, and is then refused. If it meant months and were read as minutes, a prune would
  // remove snapshots that the user wants to keep.
  ['m', /^(mins?|minutes?)$/i],
  ['h', /^(h|hrs?|hours?)$/i],
  ['d', /^(d|days?)$/i],
  ['w', /^(w|wks?|weeks?)$/i],
];

/** Rewrites `7 days`, `7D` or `1 hour 30 min` in the spelling that `parseAge` accepts and that inputs are stored in. */
export const tidyAge = (text: string): string =>
  text
    .trim()
    .replace(/ ?([a-z]+),? ?/gi, (_, word: string) => unitWords.find(([, form]) => form.test(word))?.[0] ?? word);

/** Turns a rate such as `10MB/s` into the size `10MB`. `10Mb/s` could mean bits, so it stays unchanged and is refused. */
export const tidyRate = (text: string): string =>
  /[KMGT]b/.test(text) ? text : text.replace(/ ?\/ ?s(ec(ond)?)? *$/i, '');

export const formatCount = (count: number): string => String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ',');

export const countOf = (count: number, noun: string, plural = `${noun}s`): string =>
  `${formatCount(count)} ${count === 1 ? noun : plural}`;

export function formatSize(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power === 0 ? `${Math.round(bytes)} B` : `${(bytes / 1024 ** power).toFixed(1)} ${'KMGT'[power - 1]}B`;
}

export function formatAge(milliseconds: number): string {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 1000) return `${Math.round(milliseconds)}ms`;
  if (seconds < 10) return `${(milliseconds / 1000).toFixed(1)}s`;
  if (seconds < 60) return `${seconds}s`;
  const unlessZero = (count: number, unit: string): string => (count === 0 ? '' : `${count}${unit}`);
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m${unlessZero(seconds % 60, 's')}`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)}h${unlessZero(Math.floor(seconds / 60) % 60, 'm')}`;
  return `${Math.floor(seconds / 86_400)}d${unlessZero(Math.floor(seconds / 3600) % 24, 'h')}`;
}

export function formatBar(fraction: number, width: number): string {
  const filled = Math.round(Math.min(1, Math.max(0, fraction || 0)) * width);
  return '█'.repeat(filled) + '░'.repeat(width - filled);
}

/** Parses a date, or a date and a time, into an ISO instant. A text that states no time zone is read as UTC. */
export function parseTime(text: string): string | undefined {
  const form = /^(\d{4}-\d\d-\d\d)(?:[T ]+(\d\d:\d\d)(:\d\d(?:\.\d+)?)?)? *(?:Z|UTC|([+-]\d\d):?(\d\d)?)?$/;
  const [, day, minute = '00:00', second = ':00', hours = '+00', minutes = '00'] =
    form.exec(text.trim().toUpperCase()) ?? [];
  const time = new Date(`${day}T${minute}${second}${hours}:${minutes}`);
  // JavaScript rolls February 30 over into March, so check that the day comes back unchanged.
  return day && new Date(day).toJSON()?.startsWith(day) ? (time.toJSON() ?? undefined) : undefined;
}

/** Reads a time, an age, or `TIME/COMMIT`, which also names the last commit of a mirror that an earlier comparison has covered. */
export function parseSince(text: string): { time: string; commit?: number } | undefined {
  const [, moment = text, commit] = /^(.*)\/(\d{1,15})$/.exec(text.trim()) ?? [];
  const age = commit === undefined ? parseAge(tidyAge(text)) : undefined;
  const time = age === undefined ? parseTime(moment) : new Date(Math.max(0, Date.now() - age)).toISOString();
  return time === undefined ? undefined : { time, commit: commit === undefined ? undefined : Number(commit) };
}

import { isDeepStrictEqual } from 'node:util';
import { defaults } from '../../contract/settings.ts';

// What a snapshot, a refresh and a restore have in common when they go on with an unfinished run.

/** The flags of the command that would. */
export const resumeFlags = (id: string, taskQueue: string): string[] => [
  ...['--resume', id],
  ...(taskQueue === defaults.taskQueue ? [] : ['--task-queue', taskQueue]),
];

/** For each of these fields that is given and is not as it was at first: what it was. */
export const changedOptions = (
  fields: string[],
  given: Record<string, unknown>,
  first: Record<string, unknown>,
): string[] =>
  fields
    .filter((field) => given[field] !== undefined && !isDeepStrictEqual(given[field], first[field]))
    .map((field) => `${field} was ${JSON.stringify(first[field])?.slice(0, 200) ?? 'not given'}`);

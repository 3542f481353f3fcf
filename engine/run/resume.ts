import { isDeepStrictEqual } from 'node:util';

/** For a run that is resumed: for each of these fields that is given and is not as it was at first: what it was. */
export const changedOptions = (
  fields: string[],
  given: Record<string, unknown>,
  first: Record<string, unknown>,
): string[] =>
  fields
    .filter((field) => given[field] !== undefined && !isDeepStrictEqual(given[field], first[field]))
    .map((field) => `${field} was ${JSON.stringify(first[field])?.slice(0, 200) ?? 'not given'}`);

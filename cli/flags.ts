import type { z } from 'zod';
import { parseInput } from '../contract/input.ts';

const flagOf = (field: string): string =>
  ['tables', 'snapshot', 'destination'].includes(field)
    ? field.toUpperCase()
    : `--${field.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`)}`;

/** A command's arguments and flags are its workflow's input, so one schema validates both. */
export const inputFromFlags = <Schema extends z.ZodObject>(schema: Schema, flags: object): z.infer<Schema> =>
  parseInput(schema, flags, flagOf);

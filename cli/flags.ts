import type { z } from 'zod';
import { parseInput } from '../contract/input.ts';
import { flagOf } from '../contract/starter.ts';

/** A command's arguments and flags are its workflow's input, so one schema validates both. */
export const inputFromFlags = <Schema extends z.ZodObject>(schema: Schema, flags: object): z.infer<Schema> =>
  parseInput(schema, flags, flagOf);

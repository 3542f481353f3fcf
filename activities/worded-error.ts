import type { Cause } from '../contract/causes.ts';
import { RangesnapError, toSafeError, type ErrorKind } from '../contract/errors.ts';
import { TablesFailed, type PartialResult } from '../contract/jobs.ts';
import type { Starter } from '../contract/starter.ts';

/** An error in its starter's words, as plain data that can leave a thread. */
export interface Wording {
  kind: ErrorKind;
  message: string;
  partial?: PartialResult;
  code?: Cause['code'];
}

/** Carries a wording from a thread to its activity. */
export class WordedError extends RangesnapError {
  constructor(readonly wording: Wording) {
    super(wording.kind, wording.message);
  }
}

export function wordError(error: unknown, starter: Starter | undefined): Wording {
  if (error instanceof WordedError) return error.wording;
  const safe = toSafeError(error);
  const partial = safe instanceof TablesFailed ? safe.partialFor(starter) : undefined;
  return { kind: safe.kind, message: safe.messageFor(starter), partial, code: safe.cause?.code };
}

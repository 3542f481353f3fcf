import type { Cause } from './causes.ts';
import { failureTypes, type ErrorKind } from './errors.ts';
import type { Ending, PartialResult } from './jobs.ts';

/** What lies at the bottom of a Temporal failure's causes: one of our errors, or Temporal's own word. */
export function rootCause(failure: unknown): { kind: ErrorKind; message: string; detail: unknown } {
  let error = failure as Error & { type?: string; details?: unknown[] };
  const kindOf = (): ErrorKind | undefined =>
    (Object.keys(failureTypes) as ErrorKind[]).find((kind) => failureTypes[kind] === error.type);
  while (!kindOf() && error.cause instanceof Error) error = error.cause;
  return { kind: kindOf() ?? 'permanent', message: error.message, detail: error.details?.[0] };
}

/** Whether an activity has failed for this cause. Its code is the failure's second detail. */
export const failedFor = (failure: unknown, code: Cause['code']): boolean =>
  (failure as { cause?: { details?: unknown[] } }).cause?.details?.[1] === code;

/** The ending of a child workflow that has thrown this. */
export function endingOf(failure: unknown): Ending {
  const { message, detail } = rootCause(failure);
  return { kind: 'failed', cause: message, partial: detail as PartialResult | undefined };
}

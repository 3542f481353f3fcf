/** What went wrong decides whether it is retried, and the exit code. Only `transient` is retried. */
export type ErrorKind = 'usage' | 'verification' | 'permanent' | 'transient';

/** An error whose message is safe for Temporal's history and the logs: it holds no password, row or key value. */
export class RangesnapError extends Error {
  override readonly name = 'RangesnapError';

  constructor(
    readonly kind: ErrorKind,
    message: string,
  ) {
    super(message);
  }
}

export const usageError = (message: string): RangesnapError => new RangesnapError('usage', message);
export const verificationError = (message: string): RangesnapError => new RangesnapError('verification', message);
export const permanentError = (message: string): RangesnapError => new RangesnapError('permanent', message);
export const transientError = (message: string): RangesnapError => new RangesnapError('transient', message);

/** The `type` of the Temporal failure that carries each kind. */
export const failureTypes: Record<ErrorKind, string> = {
  usage: 'BadInput',
  verification: 'VerificationFailed',
  permanent: 'Permanent',
  transient: 'Transient',
};

export const exitCodes: Record<ErrorKind, number> = { permanent: 1, transient: 1, usage: 2, verification: 3 };

/** Anybody else's message may quote a value, so of a foreign error only its class, code and place are kept. */
export function toSafeError(error: unknown): RangesnapError {
  if (error instanceof RangesnapError) return error;
  const { name = 'error', code = '', stack = '', message = '' } = (error ?? {}) as Record<string, string | undefined>;
  const frames = stack.slice(stack.indexOf(message) + message.length);
  const place = /^\s+at .*?([\w.-]+:\d+):\d+\)?$/m.exec(frames)?.[1] ?? 'an unknown place';
  return transientError(`Unexpected ${`${name} ${code}`.trim()} at ${place}. If it repeats, report it as a bug.`);
}

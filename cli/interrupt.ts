import { permanentError } from '../contract/errors.ts';

/** Aborts on the first Ctrl-C, so that a command can stop its statements on the server before it exits. */
export function interruption(): AbortSignal {
  const controller = new AbortController();
  const abort = (): void => controller.abort(permanentError('Interrupted.'));
  process.once('SIGINT', abort).once('SIGTERM', abort);
  return controller.signal;
}

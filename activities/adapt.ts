import { Context } from '@temporalio/activity';
import { ApplicationFailure, CancelledFailure } from '@temporalio/common';
import { failureTypes } from '../contract/errors.ts';
import type { Inspected, Inspection } from '../contract/jobs.ts';
import { resumeCommand } from '../contract/resume.ts';
import type { Starter } from '../contract/starter.ts';
import { wordError } from './worded-error.ts';

const heartbeatMs = 500;
const maxMessageLength = 1500;

/**
 * Runs one call into the engine as an activity: it heartbeats the latest progress, passes cancellation on, and lets no
 * error into the history but one that is known to be safe, in the words of whoever started the run.
 */
export async function adapt<Result>(
  starter: Starter | undefined,
  work: (signal: AbortSignal, report: (progress: object) => void) => Promise<Result>,
): Promise<Result> {
  const context = Context.current();
  // A retry's first heartbeats must not erase what the last attempt reported.
  let progress = context.info.heartbeatDetails as object | undefined;
  const timer = setInterval(() => context.heartbeat(progress), heartbeatMs);
  try {
    return await work(context.cancellationSignal, (latest) => (progress = latest));
  } catch (error) {
    context.heartbeat(progress);
    if (context.cancellationDetails?.cancelRequested) throw new CancelledFailure('Cancelled.');
    if (context.cancellationSignal.aborted) {
      const message = context.cancellationDetails?.workerShutdown
        ? 'The worker stopped, and handed this work back.'
        : 'Temporal has given this attempt up.';
      throw ApplicationFailure.create({ type: failureTypes.transient, message, nextRetryDelay: 100 });
    }
    const { kind, message, partial } = wordError(error, starter);
    const failure = ApplicationFailure.create({
      type: failureTypes[kind],
      message: message.slice(0, maxMessageLength).toWellFormed(),
      nonRetryable: kind !== 'transient',
      details: partial && [partial],
    });
    // It would only show this line.
    failure.stack = '';
    throw failure;
  } finally {
    clearInterval(timer);
  }
}

/** The same for a run's first step, which also fixes its starter and words its resume. */
export function adaptInspection<Found extends Inspected<Inspection>>(
  inspect: (signal: AbortSignal) => Promise<Found>,
  starter: Starter = 'temporal',
): Promise<Found & Inspection> {
  return adapt(starter, async (signal) => {
    const found = await inspect(signal);
    const command = resumeCommand(found.resume, Context.current().info.taskQueue, starter);
    return { ...found, ref: { ...found.ref, starter }, resumeCommand: command };
  });
}

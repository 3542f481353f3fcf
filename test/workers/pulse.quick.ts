import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { MockActivityEnvironment } from '@temporalio/testing';
import { adapt } from '../../activities/adapt.ts';
import { waitingFor } from '../../contract/waits.ts';

// An attempt's heartbeats, signals and watchdog, on a clock of their own.

beforeEach(() => {
  jest.useFakeTimers({ now: 0 });
  jest.spyOn(Date, 'now').mockImplementation(() => jest.now());
});
afterEach(() => {
  jest.restoreAllMocks();
  jest.useRealTimers();
});

const never = new Promise(() => {});
const minutes = (count) => jest.advanceTimersByTimeAsync(count * 60_000);

function attempt(work, { job = 0, attempt = 1 } = {}) {
  const seen = { beats: [], told: [], pending: { activityId: 'a', attempt, state: 2 } };
  const handle = {
    describe: async () => ({ raw: { pendingActivities: [seen.pending] } }),
    signal: async (_, { waiting }) => void seen.told.push([Date.now(), waiting]),
  };
  const client = {
    withDeadline: (_, call) => call(),
    withAbortSignal: (_, call) => call(),
    workflow: { getHandle: () => handle },
  };
  const logger = { log() {}, trace() {}, debug() {}, info() {}, warn() {}, error() {} };
  const environment = new MockActivityEnvironment({ activityId: 'a', attempt }, { client, logger });
  environment.on('heartbeat', (details) => seen.beats.push(details));
  environment
    .run(() => adapt({ listener: { workflowId: 'parent', job, parallel: 8 } }, work))
    .catch((error) => (seen.error = error));
  return seen;
}

const changesIn = ({ told }) => told.filter(([, waiting], nth) => waiting !== told[nth - 1]?.[1]);

test('a stall is told within 5 s however old its job is, and so is its end', async () => {
  const seen = attempt(async (signal) => {
    const after = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    await waitingFor(signal, { what: 'a slow server', moved: Date.now }, after(600_000));
    await waitingFor(signal, { what: 'S3' }, after(20_000));
    await never;
  });
  await minutes(11);
  const [[began, what], [ended, nothing]] = changesIn(seen);
  expect([what, nothing]).toEqual(['S3', undefined]);
  expect(began - 600_000).toBeLessThanOrEqual(5000);
  expect(ended - 620_000).toBeLessThanOrEqual(1000);
  expect(seen.beats).toContainEqual({ waiting: 'S3' });
});

test('there are twelve heartbeats a minute, with the progress, and one at once when a cancellation is waiting', async () => {
  const seen = attempt((_, report) => (report({ rows: 7, signsOfLife: 1 }), never));
  await minutes(1);
  expect(seen.beats).toEqual(Array(12).fill({ rows: 7 }));
  await jest.advanceTimersByTimeAsync(1000);
  seen.pending.state = 3;
  await jest.advanceTimersByTimeAsync(1000);
  expect(seen.beats).toHaveLength(14);
});

test('an attempt that makes no progress fails so as to be retried, even if nothing can abort it', async () => {
  const seen = attempt((signal) => waitingFor(signal, { what: 'the directory /nfs' }, never));
  await minutes(4.9);
  expect(seen.error).toBeUndefined();
  await minutes(1);
  expect(seen.error).toMatchObject({
    type: 'Transient',
    nonRetryable: false,
    message: 'The attempt made no progress for 5m, waiting for the directory /nfs.',
  });
});

test.each([
  ['waits patiently', (signal) => waitingFor(signal, { isPatient: true }, never)],
  ['moves bytes', (signal) => waitingFor(signal, { moved: Date.now }, never)],
  ['reports progress', (_, report) => (setInterval(() => report({ rows: Date.now() }), 200_000), never)],
])('one that %s is left alone', async (_, work) => {
  const seen = attempt(work);
  await minutes(11);
  expect([seen.error, changesIn(seen)]).toEqual([undefined, []]);
});

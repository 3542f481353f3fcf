import { expect, test } from '@jest/globals';
import { ActivityFailure, ApplicationFailure } from '@temporalio/common';
import fc from 'fast-check';
import { effort, seed } from '../support/arbitrary.ts';
import { Simulation } from './simulation.ts';

const hour = 3_600_000;
const many = (count, ms = 10_000) => Array.from({ length: count }, () => ({ ms }));
const oneSlow = (slow = {}) => [{ ms: hour, ...slow }, ...many(100)];
const allRows = ({ jobs }) => ({ result: jobs.map(() => 10) });
const lastEnd = (sim) => Math.max(...sim.jobs.slice(1).map(({ index }) => sim.childrenOf(index).at(-1).endedAt));

test('jobs start in order, each once, on as many connections as are allowed and no more', async () => {
  const sim = new Simulation([...many(6), { ms: 10_000, connections: 2 }, ...many(6)], { parallel: 3 });
  expect(await sim.play()).toEqual(allRows(sim));
  expect([...sim.children.values()].map(({ job }) => job.index)).toEqual(sim.jobs.map(({ index }) => index));
  expect(sim.mostConnections).toBe(3);
});

test('a job that needs more connections than are allowed runs alone', async () => {
  const sim = new Simulation([{ ms: 10, connections: 2 }, ...many(2)], { parallel: 1 });
  expect(await sim.play()).toEqual(allRows(sim));
  expect(sim.childrenOf(1)[0].startedAt).toBeGreaterThanOrEqual(sim.childrenOf(0)[0].endedAt);
});

test('the work beside the jobs waits for one of their connections, and is done more rarely', async () => {
  const seen = [];
  const meanwhile = () => (seen.push([sim.now, sim.running.length]), 1000);
  const sim = new Simulation(many(8, 40_000), { parallel: 2, meanwhile });
  await sim.play();
  expect(seen.map(([now]) => Math.floor(now / 40_000))).toEqual([1, 2, 4]);
  expect(Math.max(...seen.map(([, running]) => running))).toBeLessThan(2);
});

/** Hours of jobs, beside which each piece of work after the tenth minute fails for this cause. */
function failingMeanwhile(code, options) {
  const failedAt = [];
  const meanwhile = () => {
    if (sim.now < 600_000) return 1000;
    failedAt.push(sim.now);
    const cause = ApplicationFailure.nonRetryable('Refused.', 'BadInput', undefined, { code });
    throw new ActivityFailure('Activity task failed', 'follow', '1', undefined, undefined, cause);
  };
  const sim = new Simulation(many(400), { meanwhile, ...options });
  return { sim, failedAt };
}

test('a seal that would be too large stops the jobs and fails the run within about a minute', async () => {
  const { sim } = failingMeanwhile('sealTooLarge');
  const { error } = await sim.play();
  expect(error).toMatchObject({ type: 'BadInput', message: expect.stringMatching(/^Refused.\nTo go on /) });
  expect([sim.running, sim.progress().phase]).toEqual([[], 'failed']);
  expect(sim.now).toBeLessThan(675_000);
});

test('after any other failure of that work the jobs go on, and it is tried again', async () => {
  const { sim, failedAt } = failingMeanwhile(undefined);
  expect(await sim.play()).toEqual(allRows(sim));
  expect(failedAt.length).toBeGreaterThan(3);
});

test('continuing as new does not wait for a slow job, and does not start it again', async () => {
  const sim = new Simulation(oneSlow(), { eventsPerRun: 100 });
  expect(await sim.play()).toEqual(allRows(sim));
  expect([sim.children.size, sim.mostConnections]).toEqual([101, 4]);
  expect(sim.runs).toBeGreaterThan(5);
  // Three connections take 340 s over the quick jobs.
  expect(lastEnd(sim)).toBeLessThan(360_000);
});

test('a job that fails after it was handed over is named, and can be retried', async () => {
  const sim = new Simulation(oneSlow({ fails: 1 }), { eventsPerRun: 100, retryWindowMs: hour });
  let seen;
  sim.after(1.5 * hour, async () => (seen = [structuredClone(sim.progress()), await sim.update('retryFailed')]));
  expect(await sim.play()).toEqual(allRows(sim));
  expect(seen).toMatchObject([
    { ranges: { done: 100, failed: 1 }, failures: [{ range: 'job 0', cause: 'denied' }] },
    1,
  ]);
});

test('one that is terminated then is run again', async () => {
  const sim = new Simulation(oneSlow(), { eventsPerRun: 100 });
  sim.after(hour / 2, () => sim.childrenOf(0)[0].end({ kind: 'lost' }));
  expect(await sim.play()).toEqual(allRows(sim));
  expect(sim.childrenOf(0)).toHaveLength(2);
});

test('one that cannot be asked after is stopped, and run again', async () => {
  const sim = new Simulation(oneSlow({ ms: 60_000 }), { eventsPerRun: 100, cannotAsk: true });
  expect(await sim.play()).toEqual(allRows(sim));
  const endings = sim.childrenOf(0).map(({ ending }) => ending.kind);
  expect(endings.length).toBeGreaterThan(1);
  expect(endings.indexOf('completed')).toBe(endings.length - 1);
});

test('state that another release has carried over fails the run, and says to start it again', async () => {
  const carry = () => ({ version: 1, state: 'of another shape' });
  const { error } = await new Simulation(many(100), { eventsPerRun: 100, carry }).play();
  expect(error).toMatchObject({
    type: 'Permanent',
    message: expect.stringMatching(/another release.*start the run again/),
  });
});

test.each([
  [{}, /the input \{"resume":"1970\S+"\}$/],
  [{ startedBy: 'command' }, /rangesnap snapshot --resume 1970\S+$/],
])(
  'when the window closes the run fails, and with the memo %j says how to resume in its own way',
  async (memo, advice) => {
    const sim = Object.assign(new Simulation([{ ms: 10, fails: 1 }, ...many(1)], { retryWindowMs: hour }), { memo });
    const { error } = await sim.play();
    expect(error.message).toMatch(/^1 range failed. job 0: denied\n/);
    expect(error.message).toMatch(advice);
    expect(sim.now).toBe(10_000 + hour);
  },
);

const plans = fc.record({
  jobs: fc.array(
    fc.record({
      ms: fc.constantFrom(20, 700, 3000, 40_000),
      connections: fc.constantFrom(1, 1, 2),
      fails: fc.constantFrom(0, 0, 0, 1),
    }),
    { minLength: 8, maxLength: 25 },
  ),
  parallel: fc.integer({ min: 2, max: 6 }),
  eventsPerRun: fc.integer({ min: 20, max: 60 }),
  at: fc.integer({ min: 1, max: 9000 }),
});

test('a run that is paused, or waits for a retry, has no rate', async () => {
  const sim = new Simulation([{ ms: 100, fails: 1 }, ...many(8, 100)], { parallel: 1, retryWindowMs: hour });
  const rates = [];
  const look = () => rates.push(sim.progress().rowsPerSecond);
  sim.after(450, async () => (look(), await sim.update('pause'), look()));
  sim.after(60_000, () => sim.update('unpause'));
  sim.after(hour / 2, () => (look(), sim.update('retryFailed')));
  expect(await sim.play()).toEqual(allRows(sim));
  expect(rates.map(Math.sign)).toEqual([1, 0, 0]);
});

test('a run shows the time left only until it has read as many rows as were estimated', async () => {
  const sim = new Simulation(many(8), { parallel: 1, estimatedRows: 40 });
  const secondsLeft = [];
  for (const ms of [25_000, 65_000]) sim.after(ms, () => secondsLeft.push(sim.progress().secondsLeft));
  expect(await sim.play()).toEqual(allRows(sim));
  expect(secondsLeft).toEqual([20, null]);
});

test('whenever a pause comes, it returns with nothing running, and in the end each job has counted once', async () => {
  const property = fc.asyncProperty(plans, async ({ jobs, at, ...options }) => {
    const sim = new Simulation(jobs, { ...options, retryWindowMs: hour });
    const running = [];
    sim.after(at, async () => {
      await sim.update('pause');
      running.push(sim.running.length);
      sim.after(60_000, () => (running.push(sim.running.length), sim.update('unpause')));
    });
    sim.after(hour / 2, () => sim.update('retryFailed'));
    expect(await sim.play()).toEqual(allRows(sim));
    expect(running.filter(Boolean)).toEqual([]);
    expect(sim.mostConnections).toBeLessThanOrEqual(options.parallel);
    expect([...sim.children.values()].filter(({ ending }) => ending.kind === 'completed')).toHaveLength(jobs.length);
  });
  await fc.assert(property, { seed, numRuns: 60 * effort });
});

test('whenever a cancellation comes, the run ends as cancelled, with nothing running', async () => {
  const property = fc.asyncProperty(plans, async ({ jobs, at, ...options }) => {
    const sim = new Simulation([{ ms: hour }, ...jobs], options);
    const { error } = await sim.after(at, sim.cancel).play();
    expect([error.name, sim.running, sim.progress().phase]).toEqual(['CancelledFailure', [], 'cancelled']);
    expect(sim.now).toBeLessThan(at + 3000);
  });
  await fc.assert(property, { seed, numRuns: 60 * effort });
});

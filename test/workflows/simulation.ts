import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { ApplicationFailure, CancelledFailure, TemporalFailure } from '@temporalio/common';

// As much of Temporal as a parent workflow uses, on a clock of its own, so that hours of scheduling take milliseconds.
// The recorded histories, and the tests on a real server, hold the workflows to Temporal itself.

const scopes = new AsyncLocalStorage();
/** The simulation under way. */
let sim;

class CancellationScope {
  consideredCancelled = false;

  constructor(isCancellable = true) {
    this.cancelRequested = new Promise((_, reject) => (this.reject = reject));
    this.cancelRequested.catch(() => {});
    if (isCancellable) scopes.getStore()?.cancelRequested.catch(() => this.cancel());
  }

  static current = () => scopes.getStore();
  static nonCancellable = (work) => new CancellationScope(false).run(work);
  run = (work) => scopes.run(this, work);

  cancel() {
    this.consideredCancelled = true;
    this.reject(new CancelledFailure('Cancelled'));
  }
}

/** Something that the workflow waits for. It is forgotten when its run ends, and costs events when it settles. */
function pending(events, begin) {
  const { run } = sim;
  return new Promise((resolve, reject) => {
    const settle = (how) => (value) => run === sim.run && ((run.historyLength += events), how(value));
    const onCancel = (act) => void scopes.getStore().cancelRequested.catch(act);
    begin(settle(resolve), settle(reject), onCancel);
  });
}

const condition = (holds, ms) =>
  pending(0, (resolve, reject, onCancel) => {
    sim.run.conditions.add({ holds, resolve });
    if (ms !== undefined) sim.after(ms, () => resolve(false));
    onCancel(reject);
  });

const awaitChildren = (ids) =>
  pending(6, (resolve, reject, onCancel) => {
    const ended = () => ids.map((id) => sim.children.get(id)).filter(({ ending }) => ending);
    sim.run.conditions.add({
      holds: () => ended().length > 0,
      resolve: () => resolve(ended().map(({ workflowId, ending }) => ({ workflowId, ending }))),
    });
    onCancel((error) => sim.after(1000, () => reject(error)));
    if (sim.options.cannotAsk) sim.after(1000, () => reject(ApplicationFailure.retryable('No answer.')));
  });

function startChild(_, { workflowId, args: [{ job }], parentClosePolicy }) {
  const child = sim.startChild(workflowId, job, parentClosePolicy === 'ABANDON');
  const result = pending(4, (resolve, reject, onCancel) => {
    child.onEnd = ({ kind, result, cause, partial }) =>
      kind === 'completed' ? resolve(result) : reject(ApplicationFailure.nonRetryable(cause, 'Permanent', partial));
    onCancel(child.cancel);
  });
  result.catch(() => {});
  return pending(3, (resolve) => sim.after(10, () => resolve({ result: () => result })));
}

class Continued extends Error {}

jest.unstable_mockModule('@temporalio/workflow', () => ({
  ApplicationFailure,
  TemporalFailure,
  CancellationScope,
  condition,
  startChild,
  ActivityCancellationType: {},
  ChildWorkflowCancellationType: {},
  ParentClosePolicy: { ABANDON: 'ABANDON' },
  defineQuery: String,
  defineUpdate: String,
  defineSignal: String,
  setHandler: (name, handler) => (sim.run.handlers[name] = handler),
  allHandlersFinished: () => sim.run.updates === 0,
  sleep: (ms) => condition(() => false, ms),
  proxyActivities: () => ({ awaitChildren }),
  getExternalWorkflowHandle: (id) => ({ cancel: async () => sim.children.get(id).cancel() }),
  uuid4: () => String(sim.children.size).padStart(8, '0'),
  isCancellation: (error) => error instanceof CancelledFailure,
  setCurrentDetails: () => {},
  upsertMemo: (memo) => Object.assign(sim.memo, memo),
  continueAsNew: (_, carried) =>
    Promise.reject(Object.assign(new Continued(), { carried: JSON.parse(JSON.stringify(carried)) })),
  workflowInfo: () => ({
    workflowId: 'run',
    startTime: new Date(0),
    firstExecutionRunId: 'abcdef',
    memo: sim.memo,
    historyLength: sim.run.historyLength,
    continuedFromExecutionRunId: sim.runs > 1 ? 'earlier' : undefined,
    continueAsNewSuggested: sim.run.historyLength > (sim.options.eventsPerRun ?? Infinity),
    typedSearchAttributes: { getAll: () => [] },
  }),
}));

const { runParent } = await import('../../workflows/parent.ts');

/**
 * A parent with one job for each of `jobs`, each a table of ten rows. A job has `ms`, how long it takes, and may have
 * `connections`, and `fails`, how many of its children do. `carry` may change what one run hands to the next.
 */
export class Simulation {
  now = 0;
  runs = 0;
  memo = {};
  children = new Map();
  mostConnections = 0;
  #timers = [];

  constructor(jobs, options = {}) {
    this.jobs = jobs.map((job, index) => ({
      index,
      label: `job ${index}`,
      firstTable: index,
      tables: 1,
      connections: 1,
      ...job,
    }));
    this.options = { parallel: 4, retryWindowMs: 0, ...options };
  }

  get running() {
    return [...this.children.values()].filter(({ ending }) => !ending);
  }

  childrenOf = (index) => [...this.children.values()].filter(({ job }) => job.index === index);
  progress = () => this.run.handlers.progress();
  cancel = () => this.run.root.cancel();

  after(ms, act) {
    const at = this.now + ms;
    this.#timers.splice(this.#timers.findLastIndex((timer) => timer.at <= at) + 1, 0, { at, act });
    return this;
  }

  async update(name) {
    const { run } = this;
    run.updates++;
    try {
      return await run.root.run(run.handlers[name]);
    } finally {
      run.updates--;
    }
  }

  startChild(workflowId, job, outlivesRun) {
    const child = { workflowId, job, outlivesRun, startedAt: this.now };
    child.end = (ending) => child.ending ?? (Object.assign(child, { ending, endedAt: this.now }), child.onEnd(ending));
    child.cancel = () => this.after(500, () => child.end({ kind: 'failed', cause: 'Cancelled' }));
    const fails =
      this.childrenOf(job.index).filter(({ ending }) => ending?.cause === 'denied').length < (job.fails ?? 0);
    this.after(job.ms, () =>
      child.end(
        fails ? { kind: 'failed', cause: 'denied' } : { kind: 'completed', result: { rows: [10], sourceRowsRead: 10 } },
      ),
    );
    this.children.set(workflowId, child);
    const connections = this.running.reduce((sum, { job }) => sum + job.connections, 0);
    this.mostConnections = Math.max(this.mostConnections, connections);
    return child;
  }

  /** Runs it to its end: `result` has the rows of each table, or `error` is set. */
  async play() {
    // eslint-disable-next-line @typescript-eslint/no-this-alias
    sim = this;
    const clock = jest.spyOn(Date, 'now').mockImplementation(() => this.now);
    this.#begin();
    for (let turns = 0; !this.outcome; turns++) {
      await setImmediate();
      const due = [...this.run.conditions].filter(({ holds }) => holds());
      for (const one of due) this.run.conditions.delete(one);
      for (const one of due) one.resolve(true);
      if (due.length > 0 || this.outcome) continue;
      const timer = this.#timers.shift();
      if (!timer || turns > 100_000) throw new Error('The workflow hangs.');
      this.now = timer.at;
      timer.act();
    }
    clock.mockRestore();
    return this.outcome;
  }

  #begin(carried) {
    const { jobs, options } = this;
    this.runs++;
    this.run = {
      historyLength: 0,
      handlers: {},
      conditions: new Set(),
      updates: 0,
      root: new CancellationScope(false),
    };
    const groups = [
      { name: 'all', ranges: jobs.length, estimatedRows: this.options.estimatedRows ?? 10 * jobs.length },
    ];
    const steps = {
      inspect: async (id, starter) => ({
        ref: { id, starter, loadLimits: options },
        retryWindowMs: options.retryWindowMs,
        resumeCommand: `rangesnap snapshot --resume ${id}`,
        resume: { type: 'snapshot', input: { resume: id } },
      }),
      rounds: () => [
        {
          ...{
            phase: 'copy',
            meanwhile: options.meanwhile && (async () => condition(() => false, options.meanwhile())),
          },
          plan: async () => ({ jobs: jobs.length, tables: jobs.length, groups, firstJobs: jobs.slice(0, 5) }),
          readJobs: (indexes) =>
            pending(6, (resolve) => this.after(5, () => resolve(indexes.map((index) => jobs[index])))),
        },
      ],
      finish: async (_, { state }) => state.rows,
    };
    this.run.root
      .run(() => runParent({}, carried, steps))
      .then(
        (result) => (this.outcome = { result }),
        (error) => {
          if (!(error instanceof Continued)) return (this.outcome = { error });
          if (this.run.updates > 0) return (this.outcome = { error: new Error('An update was left unanswered.') });
          this.#begin((options.carry ?? ((same) => same))(error.carried));
          for (const child of this.running) if (!child.outlivesRun) child.end({ kind: 'lost' });
        },
      );
  }
}

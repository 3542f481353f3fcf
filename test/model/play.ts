import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { sharedJobLimits } from '../../engine/run/jobs.ts';
import { smallInSeal } from '../../engine/snapshot/probe/small-in-seal.ts';
import { readSealed } from '../../engine/snapshot/seal/sealed.ts';
import { beginRefresh, beginRun } from '../support/engine.ts';
import { tempDir } from '../support/stack.ts';
import { chanceFor } from './chance.ts';
import { contentsOf, differences, readContents } from './compare.ts';
import { History } from './history.ts';
import { drawProfile } from './profile.ts';
import { drawSchema, nameOf, selectionOf } from './schema.ts';
import { drawSetUp } from './set-up.ts';

/** The requests of a seal that writes may come before, and how likely that is at each. */
const sealMoments = [
  ['a transaction begins', /START TRANSACTION|LOCK TABLES|WITH READ LOCK/, 0.3],
  ['a view opens', /LIMIT [01]\b/, 0.15],
  ['the time is asked', /UTC_TIMESTAMP/, 0.3],
  ['the end of the log is asked', /SHOW (BINARY LOG|MASTER|BINLOG) STATUS/, 0.2],
  ['rows are read', /^[^]{3}\0.SELECT [^]* FROM `/, 0.12],
];
const startMoments = [['a table is looked at', /SHOW CREATE TABLE|EXPLAIN/, 0.1]];
const sealAttempts = 4;
const { tables: tablesPerJob } = sharedJobLimits;
const { leastTables } = smallInSeal;

/** One seed: a schema, a snapshot and some refreshes, with writes throughout. */
export class Play {
  /** By table, what the newest snapshot was found to hold. */
  #held;

  constructor(seed, source, tally) {
    const profile = drawProfile(seed);
    const schema = drawSchema(chanceFor(seed, 'schema'), profile, { prefix: `m${seed}`, isMariadb: source.isMariadb });
    const setUp = drawSetUp(chanceFor(seed, 'rows'), profile, schema);
    Object.assign(this, { seed, source, tally, profile, schema, setUp, to: tempDir() });
    this.history = new History(chanceFor(seed, 'history'), profile, schema, setUp, source);
    this.chance = chanceFor(seed, 'runs');
    this.selected = schema.tables.filter(({ isSelected }) => isSelected);
    this.memory = profile.tinyMemory ? 2 ** 11 : undefined;
  }

  /** Rejects with the seed, what was wrong, and the SQL that led to it. */
  async play() {
    const { chance, history, profile } = this;
    // With a job for each table, writes can fall between the copies of any two.
    sharedJobLimits.tables = profile.packed ? tablesPerJob : 1;
    // Some seeds leave their small tables to the seal, as a run of many tables does.
    smallInSeal.leastTables = profile.packed && this.seed % 3 === 0 ? 1 : leastTables;
    try {
      await history.begin();
      await this.#snapshot();
      const refreshes = profile.keepStale ? 2 + chance.below(2) : chance.pick([1, 1, 2]);
      for (let left = refreshes; left > 0; left--) await this.#refresh(profile.keepStale && left > 1);
    } catch (error) {
      const hazards = Object.keys(profile).filter((name) => profile[name]);
      const what = error instanceof Mismatch ? error.message : error.stack;
      const lines = [`SEED=${this.seed} fails, with ${hazards.join(', ')}.`, what, '', ...history.journal];
      throw new Error(lines.join('\n'), { cause: error });
    } finally {
      sharedJobLimits.tables = tablesPerJob;
      smallInSeal.leastTables = leastTables;
      await this.#clear();
    }
  }

  async #clear() {
    await this.history.endTransaction().catch(() => this.source.reconnect());
    const drops = this.setUp.databases.map((name) => `DROP DATABASE IF EXISTS ${name}`);
    await this.source.writer.query(`SET sql_log_bin = 0, foreign_key_checks = 0; ${drops.join('; ')}`);
    rmSync(this.to, { recursive: true });
  }

  #options() {
    const { chance, profile } = this;
    return {
      parallel: profile.wide ? 4 : 1,
      count: chance.pick(['none', 'none', 'all']),
      ...(profile.lock && { lock: true }),
    };
  }

  async #snapshot() {
    const { chance, profile, history, to } = this;
    const { parallel, ...sealed } = this.#options();
    const input = {
      ...selectionOf(chance, this.schema),
      parallel,
      ranges: chance.pick([1, 2, 2, 3]),
      minRangeRows: 4,
      ...(profile.perRangeBase ? { consistency: 'per-range', count: 'none' } : sealed),
    };
    if (profile.xa || chance.odds(0.2)) await history.write(2);
    history.note(`snapshot ${JSON.stringify(input)}`);
    const run = await this.#racing(profile.busyStart ? startMoments : [], () =>
      beginRun({ ...input, to }, this.memory),
    );
    await this.#finish(run, []);
  }

  async #refresh(keepsStale) {
    const { chance, profile, history, to } = this;
    const isQuiet = profile.ifChanged && chance.odds(0.5);
    if (!isQuiet) await history.write(1 + chance.below(profile.ifChanged ? 2 : 8), { mayRedefine: true });
    const stale = keepsStale ? chance.shuffled(this.selected.map(nameOf)).slice(0, 1 + chance.below(2)) : [];
    const input = {
      ...this.#options(),
      ...(keepsStale && { keepStale: stale }),
      ...(profile.ifChanged && { ifChanged: true }),
      ...(profile.audit && { audit: true }),
    };
    // What an open transaction has written to a table with no view shows before it is in the log.
    // With either hazard `#racing` would end it during a refresh that may be skipped, and so has no instant.
    if (profile.ifChanged && (profile.viewless || profile.lock)) await history.endTransaction();
    history.note(`refresh ${JSON.stringify(input)}`);
    const moments = profile.busyStart && !profile.ifChanged ? startMoments : [];
    const run = await this.#racing(moments, () => beginRefresh({ ...input, destination: to }, this.memory));
    if (run) return this.#finish(run, stale);
    history.note('it finds no change');
    this.#expectAmong(this.#held, [await history.look()], stale);
    this.tally.skipped++;
  }

  async #finish(run, stale) {
    const { isSealed } = run.inspection;
    await this.#copy(run, isSealed);
    const states = isSealed ? await this.#seal(run) : [await this.history.look()];
    if (isSealed) await this.#count(run);
    await run.verify();
    const { url, instant, tables, unlogged = [] } = await run.publish();
    if (unlogged.length > 0) throw new Mismatch(`Its audit blames an honest server: ${JSON.stringify(unlogged)}`);
    if (tables !== this.selected.length) throw new Mismatch(`It has ${tables} tables, not ${this.selected.length}.`);
    const found = await readContents(url, this.#expected(states[0], stale));
    if (isSealed)
      this.#expectAmong(
        found,
        states.filter(({ after }, nth) => nth === 0 || after <= instant),
        stale,
      );
    this.#held = found;
  }

  async #copy(run, isSealed) {
    const { chance, history, profile } = this;
    const { jobs } = run;
    const between = async (likelihood) => {
      if (chance.odds(likelihood)) await history.write(1 + chance.below(3), { mayRedefine: isSealed });
      if (!run.inspection.follows || !chance.odds(likelihood / 4)) return;
      history.note('follow');
      await run.follow();
    };
    for (const job of profile.anyOrder ? chance.shuffled(jobs) : jobs) {
      await between(Math.min(0.6, 3 / jobs.length));
      history.note(`copy table ${job.firstTable}, of "${job.label}"`);
      const { rows } = await run.copyJob(job);
      rows.forEach((count, offset) => (run.rows[job.firstTable + offset] += count));
    }
    await between(0.7);
  }

  /** Returns the states that the source went through from just before its first view opened. */
  async #seal(run) {
    const { history, profile } = this;
    for (let attempt = 1; ; attempt++) {
      const isLast = attempt === sealAttempts;
      if (isLast) await history.endTransaction();
      history.note('seal');
      const states = (history.states = [await history.look()]);
      let first;
      const onRequest = (text) => void (first ??= text.includes('START TRANSACTION') ? states.length - 1 : undefined);
      try {
        await this.#racing(profile.busySeal && !isLast ? sealMoments : [], () => run.seal(), onRequest);
        await history.look();
        return states.slice(first);
      } catch (error) {
        if (isLast || error.kind !== 'transient' || !(profile.viewless || profile.lock)) throw error;
        history.note(`it fails: ${error.message}`);
        this.tally.retried++;
      } finally {
        history.states = undefined;
      }
    }
  }

  /** Runs a step, and now and then keeps one of its requests from the server until some writes are done. */
  async #racing(moments, step, onRequest) {
    const { history, profile, source } = this;
    // With these a run waits for open transactions, and a write may wait for the run.
    const mayWait = profile.lock || profile.viewless;
    const ending =
      mayWait && setInterval(() => history.isInTransaction && history.endTransaction().catch(() => {}), 50);
    const salt = this.chance.below(2 ** 30);
    const chances = new Map(moments.map(([name]) => [name, chanceFor(salt, name)]));
    let left = 5;
    const intercept = (text) => {
      onRequest?.(text);
      const [name, , likelihood] = moments.find(([, pattern]) => pattern.test(text)) ?? [];
      if (!name || left === 0 || !chances.get(name).odds(likelihood)) return undefined;
      left--;
      history.note(`before ${name}`);
      // A failure is met again by whoever uses the history next.
      const written = history.write(1 + chances.get(name).below(2)).catch(() => {});
      return profile.lock ? Promise.race([written, sleep(30)]) : written;
    };
    try {
      return await (moments.length > 0 ? source.intercepting(intercept, step) : step());
    } finally {
      clearInterval(ending);
      if (moments.length > 0) history.note('the step ends');
    }
  }

  #expected(state, stale) {
    return {
      ...contentsOf(state, this.selected),
      ...Object.fromEntries(stale.map((name) => [name, this.#held[name]])),
    };
  }

  /** All tables together must be as in one of these states. */
  #expectAmong(found, states, stale) {
    const misses = states.map((state) => ({ state, wrong: differences(found, this.#expected(state, stale)) }));
    const [{ state, wrong }] = misses.sort((one, other) => one.wrong.length - other.wrong.length);
    if (wrong.length === 0) return;
    this.history.journal.splice(state.journalLength, 0, '-- THE NEAREST STATE');
    throw new Mismatch(['The last snapshot is no state of the source. Against the nearest:', ...wrong].join('\n'));
  }

  async #count(run) {
    for (const { patched, reread } of (await run.step(readSealed)).tables) {
      if (patched.some((range) => range > 0)) this.tally.patchedPastFirstRange++;
      this.tally[patched.length > 0 ? 'patched' : reread.size > 0 ? 'readWhole' : 'untouched']++;
    }
  }
}

class Mismatch extends Error {}

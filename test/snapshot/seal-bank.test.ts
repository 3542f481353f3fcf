import { expect, test } from '@jest/globals';
import { effort, seed } from '../support/arbitrary.ts';
import { openBank } from '../support/bank.ts';
import { startWorker } from '../support/cli.ts';
import { giveUpOn } from '../support/lost-worker.ts';
import { historiesOf, kept, startRun, stringsIn } from '../support/runs.ts';
import { startS3Proxy } from '../support/s3-proxy.ts';
import { s3Prefix, unique } from '../support/stack.ts';

// Runs share a worker, so that one kill serves several seeds. EFFORT=50 makes 200 of them.
const seeds = Array.from({ length: 4 * effort }, (_, nth) => seed + nth);
const together = 10;
const lots = seeds
  .filter((_, nth) => nth % together === 0)
  .map((first) => seeds.filter((one) => one >= first && one < first + together));

test.each(lots.map((lot) => [lot]))(
  'under writers, with a worker killed in the copy and one in the seal, a snapshot is one committed state: seeds %j',
  async (lot) => {
    const [s3, taskQueue] = [kept(await startS3Proxy()), unique('queue')];
    // Every run needs a thread of its own in which to be held.
    const spawn = async (threads = lot.length + 1) =>
      kept(await startWorker({ taskQueue, env: s3.env, args: ['--threads', String(threads)] }));
    const banks = await Promise.all([...lot, lot[0]].map((one) => openBank(one, undefined, 1500)));
    const copying = s3.hold(/^PUT .*receipts\/0-1-0\.json/);
    let worker = await spawn();
    // The last is the control: the same run without its seal.
    const handles = await Promise.all(
      banks.map(({ db }, nth) => {
        const unsealed = nth === lot.length ? { consistency: 'per-range', count: 'none' } : {};
        return startRun(worker, { tables: [db], to: s3Prefix(), ranges: 2, minRangeRows: 1, parallel: 1, ...unsealed });
      }),
    );
    /** The killed worker's attempts are made again only after many more commits. */
    async function replaceWorker(threads = undefined) {
      await Promise.all(banks.map((bank) => bank.hurry(30)));
      for (const { workflowId } of handles) await giveUpOn(worker, workflowId);
      worker = await spawn(threads);
    }
    await copying.reached(banks.length);
    await worker.stop();
    const sealing = s3.hold(/^PUT .*\/sealed\.json/);
    copying.drop();
    await replaceWorker();
    await sealing.reached(lot.length);
    await worker.stop();
    const atKill = banks.map((bank) => bank.commits());
    await sealing.release();
    await replaceWorker(2);

    const results = await Promise.all(handles.map((handle) => handle.result()));
    await Promise.all(banks.map((bank) => bank.close()));
    await worker.stop();
    for (const [nth, bank] of banks.entries()) {
      const { now, found, expected, total } = await bank.audit(results[nth].url);
      if (nth === lot.length) {
        expect(total).not.toBe(bank.total);
        continue;
      }
      expect({ seed: lot[nth], total, found }).toEqual({ seed: lot[nth], total: bank.total, found: expected });
      expect(now).toBeGreaterThan(atKill[nth]);
      expect(results[nth]).toMatchObject({ consistency: 'point-in-time', notes: [], checks: { sourceCount: true } });
      expect(results[nth].work.partsRewritten).toBeGreaterThan(0);
    }
    expect([...stringsIn(await historiesOf(handles[0]))].join()).not.toMatch(/-n\d+\b|2D6E3\d/);
  },
  300_000,
);

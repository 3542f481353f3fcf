import { chanceFor } from './chance.ts';

/** The share of seeds that has each hazard. Those that make whole tables dirty are rare, since they hide finer faults. */
const shares = {
  // Schemas
  compositeKeys: 0.25,
  binaryKeys: 0.15,
  textKeys: 0.3,
  diamonds: 0.25,
  overlaps: 0.12,
  selfReference: 0.2,
  cycle: 0.1,
  uniqueTargets: 0.2,
  nonUniqueTargets: 0.12,
  foreignTargets: 0.2,
  keyedByParent: 0.2,
  keyless: 0.12,
  partitioned: 0.1,
  viewless: 0.12,
  triggers: 0.15,
  twoDatabases: 0.2,
  outside: 0.15,
  excludedColumn: 0.08,
  orphans: 0.12,
  // Histories
  statements: 0.08,
  statementsElsewhere: 0.15,
  minimalImages: 0.2,
  replaces: 0.03,
  xa: 0.15,
  longTransactions: 0.25,
  ddl: 0.12,
  // Runs
  perRangeBase: 0.1,
  keepStale: 0.2,
  ifChanged: 0.1,
  audit: 0.15,
  tinyMemory: 0.12,
  packed: 0.2,
  anyOrder: 0.5,
  busyStart: 0.15,
  busySeal: 0.6,
  wide: 0.35,
  lock: 0.1,
};

/** Which hazards a seed has. `HAZARDS=xa,ddl` gives every seed those as well. */
export function drawProfile(seed) {
  const forced = process.env.HAZARDS?.split(',') ?? [];
  const unknown = forced.find((name) => !(name in shares));
  if (unknown) throw new Error(`HAZARDS has ${unknown}, which is none of ${Object.keys(shares).join(', ')}.`);
  const has = ([name, share]) => [name, forced.includes(name) || chanceFor(seed, name).odds(share)];
  return Object.fromEntries(Object.entries(shares).map(has));
}

import { Context } from '@temporalio/activity';

const counters = {
  read: ['rangesnap_source_rows_read', 'Rows fetched from a source'],
  loaded: ['rangesnap_target_rows_loaded', 'Rows sent to a target'],
  events: ['rangesnap_log_events', 'Events read from a binary log'],
  dirtyKeys: ['rangesnap_dirty_keys', 'Distinct keys that seals found changed'],
  rowsReread: ['rangesnap_rows_reread', 'Rows fetched inside seals'],
  bytesSpilled: ['rangesnap_bytes_spilled', 'Compressed bytes of dirty keys written to a destination'],
  partsRewritten: ['rangesnap_parts_rewritten', 'Parts that patches replaced'],
} as const;

type Counts = Partial<Record<keyof typeof counters, number>>;

/** Returns what takes an attempt's running totals and adds their growth to the worker's metrics. */
export function meter(): (totals: Counts) => void {
  const { metricMeter } = Context.current();
  const counted: Counts = {};
  return (totals) => {
    for (const [field, total] of Object.entries(totals) as [keyof Counts, number][]) {
      const [name, description] = counters[field];
      metricMeter.createCounter(name, undefined, description).add(total - (counted[field] ?? 0));
      counted[field] = total;
    }
  };
}

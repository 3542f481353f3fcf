import { defaults } from '../contract/settings.ts';
import { formatCount } from '../contract/units.ts';

// How commands and flags are described, and the flags that several commands share. Both `--help` and
// docs/reference.md print these texts.

export interface Flag {
  /** The flag and its value's placeholder, in commander's syntax. */
  usage: string;
  help: string;
  /** The default, in words. It is only shown: the workflow applies the real default. */
  byDefault?: string;
  /** A `list` flag may be repeated, and a `number` flag takes a whole number. */
  kind?: 'list' | 'number' | 'required';
}

export interface CommandSpec {
  name: string;
  /** One line for the list of commands. */
  summary: string;
  /** What the command's own help adds to the summary. */
  details?: string;
  /** The help for each argument, by its placeholder in commander's syntax. */
  args: Record<string, string>;
  /** The flags under each heading, in the order in which they are shown. */
  flags: Record<string, Flag[]>;
  example: string;
  load: () => Promise<{ run: (...args: never[]) => Promise<void> }>;
}

/** A flag's help, with whether it is required or may be repeated. */
export const helpOf = ({ help, kind }: Flag): string =>
  help + (kind === 'list' ? ' May be repeated.' : kind === 'required' ? ' Required.' : '');

export const json: Flag = { usage: '--json', help: 'Print the result as one JSON object.' };

export const to: Flag = {
  usage: '--to <destination>',
  help: 'Where to write: s3://bucket/prefix, or a directory.',
  kind: 'required',
};

export const source: Flag = {
  usage: '--source <name>',
  help: 'Read the server in RANGESNAP_SOURCE_<NAME> instead of RANGESNAP_SOURCE.',
};

export const exclude: Flag = { usage: '--exclude <pattern>', help: 'Leave out these tables.', kind: 'list' };

export const parallel: Flag = {
  usage: '--parallel <n>',
  help: 'The most connections to MySQL, across all workers.',
  byDefault: String(defaults.parallel),
  kind: 'number',
};

export const resume: Flag = { usage: '--resume <id>', help: 'Continue the unfinished run that has this id.' };

export const at: Flag = {
  usage: '--at <time>',
  help: "Use the destination's newest snapshot whose instant is not after this time, which is UTC unless it has a zone. A per-range snapshot counts from its end.",
};

export const filtering: Flag[] = [
  {
    usage: '--exclude-column <pattern>',
    help: 'Leave out these columns: column, table.column or db.table.column. A key column cannot be left out.',
    kind: 'list',
  },
  {
    usage: '--mask <pattern=method>',
    help: 'Replace the values of these columns. The method is hash, which needs RANGESNAP_MASK_KEY, or null.',
    kind: 'list',
  },
  {
    usage: '--where <condition>',
    help: 'Copy only the rows that match, such as db.table.column>=5. A row must match every condition on its table.',
    kind: 'list',
  },
  { usage: '--schema-only <pattern>', help: 'Copy the definitions of these tables, and no rows.', kind: 'list' },
];

export const accept: Flag = {
  usage: '--accept <pattern>',
  help: 'Confirm that these new or changed tables or columns hold no excluded or masked values, so that they are copied.',
  kind: 'list',
};

export const accounts: Flag = {
  usage: '--accounts',
  help: 'Also store the accounts and roles that have rights on these databases, with their password hashes and grants. Later refreshes and runs of a mirror inherit this.',
};

export const consistency: Flag = {
  usage: '--consistency <level>',
  help: 'With point-in-time, all tables are copied as of one instant. With per-range, each range has its own instant, which suits only tables that nobody writes. A mirror cannot be per-range.',
  byDefault: 'point-in-time',
};

export const lock: Flag = {
  usage: '--lock',
  help: 'Allow read locks, which make writers wait, and can deadlock a transaction that writes several tables. They help where there is no usable binary log, or where writes never pause. A later run does not inherit this flag.',
};

export const count = (byDefault: string): Flag => ({
  usage: '--count <which>',
  help: "With all, compare each table's rows with the source's COUNT(*). With none, skip that check.",
  byDefault,
});

export const splitting: Flag[] = [
  {
    usage: '--range-size <size>',
    help: 'The size of a range, which is the piece of a table that one worker copies at a time.',
    byDefault: `${defaults.rangeSize}, or less to give every connection a range`,
  },
  { usage: '--ranges <n>', help: 'Split each table into this many ranges, instead of by size.', kind: 'number' },
  {
    usage: '--min-range-rows <n>',
    help: 'The fewest rows in a range. It overrides --range-size and --ranges.',
    byDefault: formatCount(defaults.minRangeRows),
    kind: 'number',
  },
  {
    usage: '--probe-budget <n>',
    help: 'The most probes for each table. A probe is a cheap query that helps to find where to split the table.',
    byDefault: `${defaults.probesPerRange} for each range`,
    kind: 'number',
  },
  { usage: '--probe-time <age>', help: 'The longest time to probe each table.', byDefault: defaults.probeTime },
];

export const throttling: Flag[] = [
  {
    usage: '--max-rate <size>',
    help: 'The most bytes of rows to read each second, across all workers. Probes and COUNT(*) are not paced.',
  },
  {
    usage: '--max-threads-running <n>',
    help: "Wait while the source's Threads_running is over this. The run's own reads count, so set it well above --parallel.",
    kind: 'number',
  },
  {
    usage: '--max-replica-lag <age>',
    help: "Wait while the source's replication lag is over this, or its replication is stopped. It has no effect unless the source is a replica.",
  },
  {
    usage: '--max-serial-size <size>',
    help: 'Fail rather than read more than this on one connection. A table may have to be read that way if the binary log cannot show which of its rows changed.',
    byDefault: defaults.maxSerialSize,
  },
];

export const ifChanged: Flag = {
  usage: '--if-changed',
  help: 'Write no snapshot if no table, MySQL view, trigger, routine or event has changed.',
};

export const changes: Flag[] = [
  {
    usage: '--ignore-changes <pattern>',
    help: 'Changes to these tables do not count for --if-changed. A snapshot that is written still includes them.',
    kind: 'list',
  },
  {
    usage: '--keep-stale <pattern>',
    help: 'Do not refresh these tables. They keep the rows and the instant that they have in the previous snapshot.',
    kind: 'list',
  },
  { usage: '--audit', help: 'Read every row again, and report changes that are missing from the binary log.' },
];

export const keepWithin: Flag = {
  usage: '--keep-within <age>',
  help: 'Keep the snapshots that began within this time. A snapshot stays if any --keep flag keeps it.',
};

export const keepPeriods: Flag[] = Object.entries({
  hourly: 'hours',
  daily: 'days',
  weekly: 'weeks',
  monthly: 'months',
}).map(([name, periods]) => ({
  usage: `--keep-${name} <n>`,
  help: `Keep the newest snapshot of each of the last N ${periods} that have one, in UTC.`,
  kind: 'number',
}));

export const grace: Flag = {
  usage: '--grace <age>',
  help: "How long the files of a mirror's expired snapshot stay, for queries and restores that are under way.",
  byDefault: defaults.grace,
};

export const taskQueue: Flag = {
  usage: '--task-queue <name>',
  help: 'The Temporal task queue of the workers.',
  byDefault: defaults.taskQueue,
};

export const launching = (retryWindow = defaults.retryWindow): Flag[] => [
  { usage: '--local', help: 'Use a private Temporal server and worker, even if a Temporal address is set.' },
  { usage: '--detach', help: "Print the workflow's id and return at once. This needs your own Temporal server." },
  taskQueue,
  {
    usage: '--retry-window <age>',
    help: 'How long a run with failed work waits for `rangesnap retry`. With a private Temporal server it never waits.',
    byDefault: retryWindow,
  },
];

export const scripting: Flag[] = [
  json,
  { usage: '--quiet', help: 'Print nothing unless the command fails, apart from what --json asks for.' },
  { usage: '--timeout <age>', help: 'Cancel the work and exit with 1 if it takes longer than this.' },
];

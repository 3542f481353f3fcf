import type { Floor, Manifest, ManifestTable } from '../../../contract/manifest.ts';
import { nameKey, type TableName } from '../../../contract/names.ts';
import { whyLost } from '../../binlog/floor.ts';
import type { Session } from '../../mysql/session.ts';
import type { RunTables } from '../../run/run.ts';
import type { Because } from '../inspect/serial.ts';

const floorKey = ({ file, offset, created }: Floor): string => `${file} ${offset} ${created}`;

/** Decides which tables a refresh can carry over from its base. */
export class RefreshBase {
  /** By floor: why the log no longer reaches it, if it does not. */
  private readonly lost = new Map<string, string | undefined>();

  constructor(private readonly manifest: Manifest) {}

  /** Asks the source which of the base's floors its log still reaches. */
  async floors(session: Session): Promise<Floor[]> {
    const { manifest, lost } = this;
    const all =
      session.serverId === manifest.server.id ? manifest.tables.flatMap((table) => table.nextFloor ?? []) : [];
    for (const floor of all) if (!lost.has(floorKey(floor))) lost.set(floorKey(floor), await whyLost(session, floor));
    return all.filter((floor) => !lost.get(floorKey(floor)));
  }

  /** Links each of the survey's tables to its entry in the base, where it can. Returns the others, and the entries left. */
  link(
    { start, tables, ignoreCase }: RunTables,
    isStale: (name: TableName) => boolean,
    outage: string | undefined,
  ): { afresh: Because[]; gone: ManifestTable[] } {
    const { id, server } = this.manifest;
    const whyAfresh = (entry: ManifestTable | undefined): string | undefined => {
      if (start.server.id !== server.id)
        return `the source is another server (${start.server.id}) than the one that ${id} was taken from`;
      if (!entry) return `${id} has no such table`;
      if (isStale(entry)) return undefined;
      if (entry.nextFloor) return this.lost.get(floorKey(entry.nextFloor));
      return outage ?? 'the log has not been usable all the time since it was read';
    };

    // No floor from before an outage counts, not even one that a stale table would pass on to a later refresh.
    const trusted = this.manifest.tables.map((entry) => (outage ? { ...entry, nextFloor: undefined } : entry));
    const entries = new Map(trusted.map((entry) => [nameKey(entry, ignoreCase), entry]));
    const afresh: Because[] = [];
    for (const table of tables) {
      const entry = entries.get(nameKey(table.schema, ignoreCase));
      entries.delete(nameKey(table.schema, ignoreCase));
      const reason = whyAfresh(entry);
      if (!reason && isStale(entry!))
        Object.assign(table, { base: entry, isStale: true, floor: undefined, serial: undefined });
      else if (table.serial) continue;
      else if (reason) afresh.push({ name: table.schema, reason });
      else Object.assign(table, { base: entry, floor: entry!.nextFloor });
    }
    return { afresh, gone: [...entries.values()] };
  }
}

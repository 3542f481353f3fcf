import type { TableSchema } from '../../../contract/manifest.ts';
import type { Because, Reason } from '../../../contract/reasons.ts';
import { CascadeGraph, obstacleTo } from '../../changes/cascade-graph.ts';
import { followedKey } from '../../changes/followed-key.ts';
import type { SourceTables } from './source-tables.ts';

/** What can be said of a seal before its run starts. */
export interface Forecast {
  isUsable: boolean;
  /** 0 if the server never expires the log by age. */
  retentionSeconds: number;
  /** The tables that the seal reads whole: `always`, or if they change during the run. */
  serial: (Because & { always: boolean })[];
}

/** A plan takes no floor. */
const anywhere = { file: '', offset: 0 };

export function foresee({ log, tables, cascades, ignoreCase }: SourceTables): Forecast {
  const watched = tables.map((table) => ({ ...table, floor: table.fate.kind === 'copied' ? anywhere : undefined }));
  const graph = new CascadeGraph(cascades, watched, ignoreCase);
  const obstacles = new Map<TableSchema | undefined, Reason>();
  for (const hit of graph.edges.flatMap((edge) => graph.reach(edge))) {
    const obstacle = obstacleTo(hit);
    if (obstacle) obstacles.set(hit.edge.to?.schema, obstacle);
  }
  const whyIfWritten = (schema: TableSchema): Reason | undefined => {
    if (log.format !== 'ROW') return { code: 'statementFormat', format: log.format };
    const key = followedKey(schema);
    return Array.isArray(key) ? obstacles.get(schema) : key;
  };
  const serial = tables.flatMap(({ schema, fate }) => {
    const always = fate.kind === 'readInSeal';
    const reason = always ? fate.reason : whyIfWritten(schema);
    return reason ? { name: schema, reason, always } : [];
  });
  return { isUsable: !log.obstacle, retentionSeconds: log.retentionSeconds, serial };
}

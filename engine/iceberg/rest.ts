import { isDeepStrictEqual } from 'node:util';
import { IcebergError, IcebergRestCatalog, type TableIdentifier, type TableSchema } from 'iceberg-js';
import { z } from 'zod';
import { permanentError } from '../../contract/errors.ts';
import { tableLabel, type TableName } from '../../contract/names.ts';
import { foreignCommit, isEntryOf, notOurs, untilAnswered, versionIn, type Catalog } from './catalog.ts';
import type { IcebergSchema } from './fields.ts';
import {
  marks,
  propertiesOf,
  schemasOf,
  snapshotsOf,
  specsOf,
  type IcebergSnapshot,
  type IcebergSpec,
  type IcebergTable,
} from './metadata.ts';

const storedSchema = z.object({
  'schema-id': z.number(),
  fields: z.array(z.object({ id: z.number(), name: z.string(), type: z.unknown() })),
});

/** As much of a catalog's own metadata as is needed to add to it. */
const entryOf = z.object({
  'table-uuid': z.string(),
  'current-snapshot-id': z.number().nullish(),
  'current-schema-id': z.number(),
  'last-sequence-number': z.number().default(0),
  schemas: z.array(storedSchema),
  'default-spec-id': z.number().default(0),
  'partition-specs': z
    .array(z.object({ 'spec-id': z.number(), fields: z.array(z.looseObject({})).nullish() }))
    .default([]),
  snapshots: z.array(z.object({ 'snapshot-id': z.number(), summary: z.looseObject({}).optional() })).nullish(),
  properties: z.record(z.string(), z.string()).optional(),
});
type Entry = z.infer<typeof entryOf>;

const shapeOf = ({ fields }: z.infer<typeof storedSchema>): string =>
  JSON.stringify(fields.map(({ id, name, type }) => [id, name, String(type).replaceAll(' ', '')]));

/** The library puts them into a path as they are. */
const pathOf = ({ database, table }: TableName): TableIdentifier => ({
  namespace: [encodeURIComponent(database)],
  name: encodeURIComponent(table),
});

const unless =
  (status: number) =>
  (error: unknown): undefined => {
    if (!(error instanceof IcebergError) || error.status !== status) throw error;
  };

/**
 * An Iceberg REST catalog. It keeps metadata of its own, in a place of its own, whose snapshots name the mirror's manifest
 * lists. Registering the mirror's file would be simpler, but not every catalog can, and its commits would land beside ours.
 */
export class RestCatalog implements Catalog {
  private readonly client: IcebergRestCatalog;
  private readonly address: string;

  constructor(url: URL, token: string | undefined, signal?: AbortSignal) {
    const [, base = '', prefix] = /^(.*?)(?:\/v1(?:\/(.+?))?)?\/*$/.exec(url.pathname) ?? [];
    this.address = url.host;
    this.client = new IcebergRestCatalog({
      ...{ baseUrl: url.origin + base, catalogName: prefix, auth: token ? { type: 'bearer', token } : undefined },
      fetch: (to, options) => fetch(to, { ...options, signal: untilAnswered(signal) }),
    });
  }

  async register(name: TableName, table: IcebergTable): Promise<void> {
    const [schemas, snapshots] = [schemasOf(table), snapshotsOf(table)];
    let entry = (await this.find(name)) ?? (await this.create(name, table, schemas));
    if (!isEntryOf(table, entry.properties)) throw notOurs(name);
    const foreign = entry.snapshots?.find(({ summary }) => !summary?.['rangesnap.snapshot']);
    if (foreign) throw foreignCommit(name, `snapshot ${foreign['snapshot-id']}`);
    if (versionIn(entry.properties) >= table.version) return;

    // One at a time, since a catalog forgets when a snapshot was current if the same commit replaces it.
    for (const snapshot of snapshots.filter((one) => one['sequence-number'] > entry['last-sequence-number'])) {
      const schema = schemas.find((one) => one['schema-id'] === snapshot['schema-id']);
      if (!schema) throw new RangeError();
      const { specId = 0 } =
        [...table.history, table.state].find(({ sequence }) => sequence === snapshot['sequence-number']) ?? {};
      entry = await this.addSnapshot(
        name,
        await this.addSchema(name, entry, schema, table),
        snapshot,
        schema,
        specsOf(table.specs).slice(0, specId + 1),
      );
    }
    const kept = new Set(snapshots.map((one) => one['snapshot-id']));
    if (entry['current-snapshot-id'] !== snapshots.at(-1)?.['snapshot-id']) {
      // A later run has been here meanwhile.
      if (entry['last-sequence-number'] > table.state.sequence) return;
      throw foreignCommit(name, 'its current snapshot was changed');
    }
    const expired = (entry.snapshots ?? []).map((one) => one['snapshot-id']).filter((id) => !kept.has(id));
    await this.commit(name, entry, [
      ...(expired.length > 0 ? [{ action: 'remove-snapshots', 'snapshot-ids': expired }] : []),
      { action: 'set-properties', updates: propertiesOf(table) },
    ]);
  }

  async drop(name: TableName, table: IcebergTable): Promise<void> {
    const { properties } = (await this.find(name)) ?? {};
    if (!isEntryOf(table, properties) || versionIn(properties) > table.version) return;
    await this.client.dropTable(pathOf(name), { purge: false }).catch(unless(404));
  }

  explain(error: unknown): { problem: string; mayPass: boolean } | undefined {
    const { address } = this;
    if (error instanceof z.ZodError || error instanceof SyntaxError) {
      return { problem: `${address} does not answer as an Iceberg REST catalog does.`, mayPass: false };
    }
    if (error instanceof IcebergError) {
      const mayPass = error.status >= 500 || [409, 429].includes(error.status);
      return { problem: `${address} answered ${error.status}: ${error.message.slice(0, 300)}.`, mayPass };
    }
    const { name, cause } = error as Error & { cause?: { code?: string } };
    if (!cause && name !== 'TimeoutError') return undefined;
    return { problem: `${address} cannot be reached (${cause?.code ?? name}).`, mayPass: true };
  }

  private async find(name: TableName): Promise<Entry | undefined> {
    const loaded = await this.client.loadTable(pathOf(name)).then((metadata) => ({ metadata }), unless(404));
    return loaded && entryOf.parse(loaded.metadata);
  }

  private async create(name: TableName, table: IcebergTable, [schema]: IcebergSchema[]): Promise<Entry> {
    const { namespace } = pathOf(name);
    if (!(await this.client.loadNamespaceMetadata({ namespace }).catch(unless(404)))) {
      await this.client.createNamespaceIfNotExists({ namespace: [name.database] });
    }
    const properties = { ...propertiesOf(table), [marks.version]: '0', 'format-version': '2' };
    return entryOf.parse(
      await this.client.createTable({ namespace }, { name: name.table, schema: schema as TableSchema, properties }),
    );
  }

  /** A catalog numbers the fields of a new table itself, so even its first schema may need adding. */
  private async addSchema(name: TableName, entry: Entry, schema: IcebergSchema, table: IcebergTable): Promise<Entry> {
    if (entry.schemas.some((one) => shapeOf(one) === shapeOf(schema))) return entry;
    const id = 1 + Math.max(...entry.schemas.map((one) => one['schema-id']));
    const update = {
      action: 'add-schema',
      schema: { ...schema, 'schema-id': id },
      'last-column-id': table.lastFieldId,
    };
    return this.commit(name, entry, [update]);
  }

  /** The last of the `specs` is the snapshot's. A catalog numbers them itself, so it needs the earlier ones too. */
  private async addSnapshot(
    name: TableName,
    entry: Entry,
    snapshot: IcebergSnapshot,
    schema: IcebergSchema,
    specs: IcebergSpec[],
  ): Promise<Entry> {
    const id = entry.schemas.find((one) => shapeOf(one) === shapeOf(schema))?.['schema-id'];
    if (id === undefined) {
      throw permanentError(
        `It gives the columns of ${tableLabel(name)} other ids than the files have, so readers would swap them. Use another catalog.`,
      );
    }
    const specId = specs.length - 1;
    const has = ({ 'partition-specs': known }: Entry, spec: IcebergSpec): boolean =>
      spec['spec-id'] === 0 || known.some((one) => isDeepStrictEqual(one, spec));
    const added = await this.commit(name, entry, [
      ...(id === entry['current-schema-id'] ? [] : [{ action: 'set-current-schema', 'schema-id': id }]),
      ...specs.filter((spec) => !has(entry, spec)).map((spec) => ({ action: 'add-spec', spec })),
      ...(specId === entry['default-spec-id'] ? [] : [{ action: 'set-default-spec', 'spec-id': specId }]),
      { action: 'add-snapshot', snapshot: { ...snapshot, 'schema-id': id } },
      { action: 'set-snapshot-ref', 'ref-name': 'main', type: 'branch', 'snapshot-id': snapshot['snapshot-id'] },
    ]);
    if (specs.every((spec) => has(added, spec))) return added;
    await this.client.dropTable(pathOf(name), { purge: false });
    throw permanentError(
      `It numbers the partitions of ${tableLabel(name)} otherwise than the files do. Use another catalog.`,
    );
  }

  private async commit(name: TableName, entry: Entry, updates: object[]): Promise<Entry> {
    const current = entry['current-snapshot-id'] ?? -1;
    const requirements = [
      { type: 'assert-table-uuid', uuid: entry['table-uuid'] },
      { type: 'assert-ref-snapshot-id', ref: 'main', 'snapshot-id': current === -1 ? null : current },
    ];
    // The library sends any body, though its types lack the one that the protocol defines.
    const { metadata } = await this.client.updateTable(pathOf(name), { requirements, updates } as object);
    return entryOf.parse(metadata);
  }
}

import * as glue from '@aws-sdk/client-glue';
import type { Field } from '../../contract/mirror-format.ts';
import type { TableName } from '../../contract/names.ts';
import { foreignCommit, isEntryOf, notOurs, untilAnswered, versionIn, type Catalog } from './catalog.ts';
import { marksOf, metadataFile, type IcebergTable } from './metadata.ts';

const hiveTypes: Record<string, string> = { long: 'bigint', timestamptz: 'timestamp' };

/** Only for display. Athena takes the schema from the metadata. */
const columnOf = ({ name, type }: Field): glue.Column => ({
  Name: name,
  Type: hiveTypes[type] ?? type.replace(' ', ''),
});

/** Glue keeps names in lower case. */
const nameOf = ({ database, table }: TableName): { DatabaseName: string; Name: string } => ({
  DatabaseName: database.toLowerCase(),
  Name: table.toLowerCase(),
});

const unless =
  (name: string) =>
  (error: Error): undefined => {
    if (error.name !== name) throw error;
  };

/** AWS Glue, which only points at a table's own `v<N>.metadata.json`. It is found as the AWS SDK finds any service. */
export class GlueCatalog implements Catalog {
  private readonly client = new glue.GlueClient({ logger: { debug() {}, info() {}, warn() {}, error() {} } });

  constructor(private readonly signal?: AbortSignal) {}

  async register(name: TableName, table: IcebergTable): Promise<void> {
    const { DatabaseName, Name } = nameOf(name);
    const entry = await this.find(name);
    const { Parameters } = entry ?? {};
    const urlOf = (version: number): string => `${table.location}/${metadataFile(version)}`;
    if (entry && !isEntryOf(table, Parameters)) throw notOurs(name);
    const pointer = Parameters?.metadata_location;
    if (entry && pointer !== urlOf(versionIn(Parameters))) throw foreignCommit(name, pointer ?? 'it has no metadata');
    if (versionIn(Parameters) >= table.version) return;

    const fields = table.schemas.find(({ id }) => id === table.state.schemaId)?.fields ?? [];
    const TableInput = {
      ...{ Name, TableType: 'EXTERNAL_TABLE', Description: entry?.Description },
      Parameters: { ...Parameters, ...marksOf(table), table_type: 'ICEBERG', metadata_location: urlOf(table.version) },
      StorageDescriptor: { Location: table.location, Columns: fields.map(columnOf) },
    };
    if (entry) {
      const update = { DatabaseName, TableInput, VersionId: entry.VersionId, SkipArchive: true };
      return void (await this.client.send(new glue.UpdateTableCommand(update), this.bounded()));
    }
    const create = (): Promise<unknown> =>
      this.client.send(new glue.CreateTableCommand({ DatabaseName, TableInput }), this.bounded());
    // So a role that may not create databases can use one that exists.
    if (await create().catch(unless('EntityNotFoundException'))) return;
    const database = new glue.CreateDatabaseCommand({ DatabaseInput: { Name: DatabaseName } });
    await this.client.send(database, this.bounded()).catch(unless('AlreadyExistsException'));
    await create();
  }

  async drop(name: TableName, table: IcebergTable): Promise<void> {
    const { Parameters } = (await this.find(name)) ?? {};
    if (!isEntryOf(table, Parameters) || versionIn(Parameters) > table.version) return;
    await this.client
      .send(new glue.DeleteTableCommand(nameOf(name)), this.bounded())
      .catch(unless('EntityNotFoundException'));
  }

  explain(error: unknown): { problem: string; mayPass: boolean } {
    const { name, code, message, $metadata } = error as Error & {
      code?: string;
      $metadata?: { httpStatusCode?: number };
    };
    const status = $metadata?.httpStatusCode;
    if (message.includes('Region is missing')) return { problem: 'Glue needs AWS_REGION.', mayPass: false };
    if (!status) return { problem: `Glue cannot be reached (${code ?? name}).`, mayPass: true };
    const mayPass = status >= 500 || /Concurrent|AlreadyExists|Throttling|Timeout/.test(name);
    return { problem: `Glue answered ${status} ${name}: ${message.slice(0, 300)}`, mayPass };
  }

  private async find(name: TableName): Promise<glue.Table | undefined> {
    const found = this.client.send(new glue.GetTableCommand(nameOf(name)), this.bounded());
    return (await found.catch(unless('EntityNotFoundException')))?.Table;
  }

  private bounded(): { abortSignal: AbortSignal } {
    return { abortSignal: untilAnswered(this.signal) };
  }
}

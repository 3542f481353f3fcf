import { isDeepStrictEqual } from 'node:util';
import type { TableIndex } from '../../../contract/manifest.ts';
import type { ColumnBounds, MirrorIndex, TableTip } from '../../../contract/mirror-format.ts';
import { rowsIn, sumOf } from '../../../contract/sums.ts';
import { encodeSnapshot, type ListedFile } from '../../iceberg/manifests.ts';
import { storedRows } from '../../parquet/footer.ts';
import { mirrorKeys } from '../../repository/layout.ts';
import { dataFilesOf, filesOfState, keptStates } from '../../repository/mirror-tables.ts';
import { partsOf } from '../../repository/read-manifest.ts';
import { fieldsOf, type Earlier } from '../../run/mirrored.ts';
import type { Start } from '../../run/receipts.ts';
import { sha256Of } from '../../store/receipts.ts';
import type { NewObject } from '../../store/store.ts';

/** The run that gives a table a new state. */
export interface Author extends NonNullable<Start['mirror']> {
  id: string;
  instant: string;
  /** The mirror's. */
  location: string;
}

function listedFiles(
  table: TableIndex,
  known: (file: string) => Pick<ListedFile, 'sequence' | 'bounds'>,
): ListedFile[] {
  return partsOf(table)
    .filter(({ rows }) => rows > 0)
    .flatMap((part) => [
      { ...part, rows: storedRows(part), ...known(part.file) },
      ...(part.deletes ? [{ ...part.deletes, ...known(part.deletes.file), deletesOf: part.file }] : []),
    ]);
}

function summaryOf(files: ListedFile[], isAppend: boolean): Record<string, string> {
  const [data, deletes] = [files.filter((one) => !one.deletesOf), files.filter((one) => one.deletesOf)];
  const totals = {
    ...{ records: rowsIn(data), 'data-files': data.length, 'files-size': sumOf(files, 'bytes') },
    ...{ 'position-deletes': rowsIn(deletes), 'delete-files': deletes.length, 'equality-deletes': 0 },
  };
  const fields = Object.entries(totals).map(([name, total]) => [`total-${name}`, String(total)] as const);
  return { operation: isAppend ? 'append' : 'overwrite', ...Object.fromEntries(fields) };
}

/** A table's next state: its index and its Iceberg manifests. `bounds` are those of the parts that the run has written. */
export async function nextState(
  author: Author,
  table: TableIndex,
  earlier: Earlier,
  bounds: Map<string, ColumnBounds>,
): Promise<{ tip: TableTip; objects: NewObject[] }> {
  const { id, sequence, instant, origin } = author;
  const [folder, before] = [mirrorKeys.table(table.schema), earlier.index];
  const isDropped = table.ranges.length === 0;
  const fields = fieldsOf(table.schema, earlier);

  const history = before ? keptStates(before.iceberg, author.oldest) : [];
  const schemas = before?.iceberg.schemas.filter((one) => history.some(({ schemaId }) => schemaId === one.id)) ?? [];
  const last = schemas.at(-1);
  const schema = last && isDeepStrictEqual(last.fields, fields) ? last : { id: last ? last.id + 1 : 0, fields };

  const files = listedFiles(table, (file) => before?.iceberg.files[file] ?? { sequence, bounds: bounds.get(file) });
  const named = new Set(dataFilesOf(table));
  const replaced = before ? filesOfState(before).filter((file) => !named.has(file)) : [];
  const isAppend =
    !replaced.some((file) => file.startsWith('data/')) &&
    !files.some((one) => one.deletesOf && one.sequence === sequence);
  const state = { id, sequence, instant, schemaId: schema.id, summary: summaryOf(files, isAppend) };
  const avro = await encodeSnapshot({ location: `${author.location}/${folder}`, origin }, state, fields, files);

  const index: MirrorIndex = {
    ...table,
    iceberg: {
      ...{ history, state, schemas: [...new Set([...schemas, schema])], replaced },
      files: Object.fromEntries(files.map((one) => [one.file, { sequence: one.sequence, bounds: one.bounds }])),
      avro: avro.map(({ file, bytes }) => ({ file, bytes: bytes.length, sha256: sha256Of(bytes) })),
    },
  };
  const own = { file: mirrorKeys.indexFile(id), bytes: Buffer.from(JSON.stringify(index)) };
  const lastFieldId = fields.reduce((most, field) => Math.max(most, field.id), earlier.tip?.lastFieldId ?? 0);
  const { database, table: name } = table.schema;
  return {
    tip: {
      database,
      table: name,
      id,
      indexSha256: sha256Of(own.bytes),
      lastFieldId,
      isDropped: isDropped || undefined,
    },
    objects: [...avro, own].map(({ file, bytes }) => ({
      key: `${folder}/${file}`,
      chunks: [bytes],
      sha256: sha256Of(bytes),
    })),
  };
}

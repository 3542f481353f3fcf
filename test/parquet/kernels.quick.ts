import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { parquetMetadata, parquetReadObjects } from 'hyparquet';
import { ColumnBatch } from '../../engine/columns/batch.ts';
import { typeOf } from '../../engine/columns/types.ts';
import { PartReader } from '../../engine/parquet/part-reader.ts';
import { PartWriter } from '../../engine/parquet/part-writer.ts';
import { decompressPage } from '../../engine/parquet/zstd.ts';
import { effort, seed } from '../support/arbitrary.ts';

// Holds the WebAssembly encoders to plain JavaScript: hyparquet's reader, and a sort. The tests of values hold the
// decoders of rows to MySQL's own text.

const lengths = fc.constantFrom(1, 2, 15, 16, 17, 33, 128, 129, 130, 161, 700);
const many = (value) => lengths.chain((length) => fc.array(value, { minLength: length, maxLength: length }));

/** Random walks with steps of any width, which wrap around at the type's ends. */
const integers = (bits) =>
  fc.tuple(fc.bigInt(-(2n ** 63n), 2n ** 63n), fc.bigInt(0n, BigInt(bits))).chain(([first, width]) =>
    many(fc.bigInt(-(2n ** width), 2n ** width)).map((steps) => {
      let value = first;
      return steps.map((step) => (value = BigInt.asIntN(bits, value + step)));
    }),
  );
const strings = fc
  .tuple(fc.nat(300), fc.boolean(), many(fc.tuple(fc.nat(300), fc.uint8Array({ maxLength: 20 }))))
  .map(([stem, isShared, values]) =>
    values.map(([length, tail]) =>
      Buffer.concat([Buffer.alloc(isShared ? stem : length % 18, isShared ? 200 : length), tail]),
    ),
  );

function bytesOf(write, width) {
  return (value) => {
    const bytes = Buffer.alloc(width);
    bytes[write](value);
    return bytes;
  };
}
const kinds = {
  int: [integers(32).map((values) => values.map(Number)), bytesOf('writeInt32LE', 4)],
  bigint: [integers(64), bytesOf('writeBigInt64LE', 8)],
  double: [many(fc.double({ noNaN: true }).filter(Boolean)), bytesOf('writeDoubleLE', 8)],
  'bit(1)': [many(fc.boolean()), (value) => Buffer.from([Number(value)])],
  blob: [strings, (value) => value],
};

test.each(Object.keys(kinds))('pages of %s hold their values and their extremes', async (type) => {
  const [values, toBytes] = kinds[type];
  const schema = [{ name: 'c', type, nullable: true }];
  const encodings = new Set();
  const plain = (value) => (value instanceof Uint8Array ? Buffer.from(value).toString('hex') : value);

  const property = fc.asyncProperty(fc.array(values, { minLength: 1, maxLength: 3 }), fc.nat(4), async (lists, gap) => {
    const pages = lists.map((list) => list.flatMap((value, nth) => (gap && nth % gap === 0 ? [null, value] : [value])));
    const writer = new PartWriter(schema);
    for (const page of pages) {
      const batch = Object.assign(new ColumnBatch([typeOf(schema[0]).width]), { rows: page.length });
      const [column] = batch.columns;
      column.reserveRows(page.length);
      column.present.set(page.map((value) => Number(value !== null)));
      for (const value of page) if (value !== null) column.appendBytes(toBytes(value));
      writer.add(batch);
    }
    const part = writer.finish();
    const bytes = Buffer.concat(part.chunks);
    const file = new Uint8Array(bytes).buffer;

    const compressors = { ZSTD: (stored) => new Uint8Array(decompressPage(Buffer.from(stored))) };
    const rows = await parquetReadObjects({ file, compressors, utf8: false });
    expect(rows.map(({ c }) => plain(c))).toEqual(pages.flat().map(plain));

    const chunk = parquetMetadata(file).row_groups[0].columns[0].meta_data;
    for (const encoding of chunk.encodings) encodings.add(encoding);
    const store = { get: async (_, { start, length }) => bytes.subarray(start, start + length) };
    const reader = await PartReader.open(store, 'part', part, schema, 2 ** 28);
    const { min_value, max_value } = (await reader.stored(0)).group.columns[0].meta_data.statistics;
    const sorted = lists
      .flat()
      .map(plain)
      .sort((one, other) => (one < other ? -1 : Number(one > other)));
    // Longer strings are cut.
    const head = (value) => (type === 'blob' ? value.slice(0, 2 * 60) : value);
    expect([min_value, max_value].map(plain).map(head)).toEqual([sorted[0], sorted.at(-1)].map(head));

    const read = [];
    for await (const { columns } of reader.batches(0)) {
      read.push(Array.from({ length: columns[0].count }, (_, nth) => plain(columns[0].bytesAt(nth))));
    }
    expect(read).toEqual(lists.map((list) => list.map(toBytes).map(plain)));
  });
  await fc.assert(property, { seed, numRuns: 100 * effort });
  expect([...encodings]).toEqual(['RLE', 'PLAIN']);
});

import { expect, test } from '@jest/globals';
import { z } from 'zod';
import { declareReceiptOfTables, decodeReceipt, encodeReceipt } from '../../engine/store/receipts.ts';

const schema = z.object({ note: z.string(), tables: z.array(z.object({ name: z.string() })) });
const receipt = declareReceiptOfTables('test', () => 'test.json', schema)();
const valueWith = (length) => ({ note: 'a\nb', tables: Array.from({ length }, (_, nth) => ({ name: `t\n${nth}` })) });

test.each([0, 1, 200, 201, 400, 1001])('a receipt of %i tables reads back in order', (length) => {
  expect(decodeReceipt('store', receipt, encodeReceipt(receipt, valueWith(length)))).toEqual(valueWith(length));
});

test('a receipt that is cut off at the end of a line is damaged', () => {
  const bytes = encodeReceipt(receipt, valueWith(500));
  for (const end of [bytes.indexOf('\n'), bytes.lastIndexOf('\n'), bytes.lastIndexOf('\n') + 1]) {
    expect(() => decodeReceipt('store', receipt, bytes.subarray(0, end))).toThrow('is damaged');
  }
});

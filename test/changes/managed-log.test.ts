import { crc32 } from 'node:zlib';
import { afterEach, expect, test } from '@jest/globals';
import { readCheckpoint } from '../../engine/changes/checkpoint.ts';
import { copiedRun } from '../support/engine.ts';
import { connect } from '../support/mysql.ts';
import { table, useOwnSource } from '../support/sealing.ts';

const source = useOwnSource();
afterEach(() => (source.proxy.onReply = undefined));

/** Has the proxy turn each logged remark into an event of Aurora's type 100, with these flags. */
function logLikeAurora(flags) {
  const [rowsQuery, seen] = [29, { events: 0 }];
  source.proxy.onReply = (chunk) => {
    const remark = chunk.indexOf('/* aurora */');
    // Before it: the event's header, and a byte of length.
    const start = remark - 20;
    if (remark < 0 || chunk[start + 4] !== rowsQuery) return;
    const end = start + chunk.readUInt32LE(start + 9) - 4;
    chunk[start + 4] = 100;
    chunk.writeUInt16LE(flags, start + 17);
    chunk.writeUInt32LE(crc32(chunk.subarray(start, end)), end);
    seen.events++;
  };
  return seen;
}

test.each([
  [0x80, []],
  [0, [expect.stringContaining('an event of type 100')]],
])('an unknown event with the flags %d', async (flags, notes) => {
  const db = await source.database(table('t'));
  const run = await copiedRun({ tables: [db] });
  const seen = logLikeAurora(flags);
  const connection = await connect(source.url);
  await connection.query('SET binlog_rows_query_log_events = 1');
  await connection.query(`/* aurora */ DELETE FROM ${db}.t WHERE id = 1`).finally(() => connection.end());
  expect(await run.finish()).toMatchObject({ rows: 99, notes });
  expect(seen.events).toBeGreaterThan(0);
});

test.each([0, 1])('XA COMMIT ONE PHASE leaves nothing pending, with compression %d', async (compression) => {
  const db = await source.database(table('t'));
  const run = await copiedRun({ tables: [db] });
  const xa = (xid, id) => `XA START '${xid}'; DELETE FROM ${db}.t WHERE id = ${id}; XA END '${xid}'`;
  await source.sql(`SET binlog_transaction_compression = ${compression};
    ${xa('b', 1)}; XA PREPARE 'b'; ${xa('a', 2)}; XA COMMIT 'a' ONE PHASE`);
  await run.follow();
  const { prepared } = await run.step(readCheckpoint);
  await source.sql("XA COMMIT 'b'");
  expect(prepared.map(([xid]) => xid)).toEqual(["X'62',X'',1"]);
  expect(await run.finish()).toMatchObject({ rows: 98, notes: [] });
});

import type { Column } from './batch.ts';
import type { Scratch } from './kernels.ts';

/** Row packets of the binary protocol, as they lie in the receive buffer. */
export interface PacketRows {
  data: Buffer;
  count: number;
  /** Where each packet's payload starts and ends. */
  starts: Int32Array;
  ends: Int32Array;
}

/** One field of those rows, in the scratch memory. Decoding goes a field at a time, so that each type has a tight loop of its own. */
export interface Field extends Scratch {
  /** For each row, where this field starts. A decoder moves it past the field. */
  at: Int32Array;
  /** The first `count` entries are the rows in which it is not NULL. */
  rows: Int32Array;
  count: number;
  /** Free areas: for the field's values, and for two numbers about each. */
  out: number;
  list: number;
}

/**
 * Appends a field's values to a column, which already has room for them if its width is fixed. `firstRow` is the index
 * in the batch of the field's row 0.
 */
export type Decoder = (field: Field, column: Column, firstRow: number) => void;

/** What the server says of one column of a result. */
export interface FieldDefinition {
  type: number;
  length: number;
  decimals: number;
  unsigned: boolean;
}

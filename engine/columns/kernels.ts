import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';

/** An offset into the scratch memory. Counts, offsets and lengths lie there as lists of 32-bit numbers. */
type Address = number;

/** The loops of ./assembly. */
export interface Kernels {
  // These decode one field of the listed rows, and move each row's entry of `at` past it.
  /** Numbers of 4 or 8 bytes, bit for bit. */
  decodeFixed(at: Address, rows: Address, count: number, out: Address, width: number): void;
  /** A length and that many bytes. Writes each value's end, counted from `base`. */
  decodeBytes(at: Address, rows: Address, count: number, out: Address, offsets: Address, base: number): void;
  /** DECIMALs of up to 18 digits, as unscaled integers. */
  decodeDecimals(at: Address, rows: Address, count: number, out: Address, width: number): void;
  /** As days in 4 bytes or microseconds in 8. Skips impossible ones, lists their rows and starts, and counts them. */
  decodeDates(at: Address, rows: Address, count: number, out: Address, width: number, impossible: Address): number;

  // These write the indexes of the least and the greatest value.
  extremesOfNumbers(values: Address, count: number, out: Address, width: number, isFloat: boolean): void;
  extremesOfBytes(values: Address, count: number, out: Address, offsets: Address): void;

  /** A bit for each byte that is 0 or 1. Returns the end. */
  packBits(flags: Address, count: number, out: Address): Address;

  // Both move values towards the front, so `out` may overlap them if it stays 16 bytes behind all the way.
  /** Puts each value's length before it, as a PLAIN page has them. Returns the end. */
  addLengths(values: Address, offsets: Address, count: number, out: Address): Address;
  /** The reverse. Returns 0 unless that is `count` such values. */
  dropLengths(from: Address, end: Address, count: number, offsets: Address, out: Address): number;

  // Only the first release's parts need these.
  /** Integers from DELTA_BINARY_PACKED. Returns how far it read, or 0 if that is not `count` such values. */
  unpackDeltas(from: Address, end: Address, count: number, width: number, out: Address): Address;
  /**
   * Gives each value back what it shares with the one before; with `prefixes` 0 it only finds the offsets. Returns 0 unless
   * the lengths fit both bytes and room.
   */
  joinValues(
    from: Address,
    end: Address,
    count: number,
    prefixes: Address,
    lengths: Address,
    offsets: Address,
    out: Address,
    room: number,
  ): number;
}

// TypeScript has these only among a browser's types.
declare const WebAssembly: {
  Module: new (bytes: Buffer) => object;
  Memory: new (pages: { initial: number }) => { buffer: ArrayBuffer };
  Instance: new (module: object, imports: object) => { exports: Kernels };
};

export interface Scratch {
  kernels: Kernels;
  bytes: Buffer;
  view: DataView;
}

const pageBytes = 2 ** 16;
const usualBytes = 32 * 2 ** 20;
/** How far past its end a loop may touch an area. */
const slack = 64;

let compiled: object | undefined;
let current: Scratch | undefined;

function instantiate(size: number): Scratch {
  compiled ??= new WebAssembly.Module(readFileSync(createRequire(import.meta.url).resolve('#kernels')));
  const memory = new WebAssembly.Memory({ initial: Math.ceil(size / pageBytes) });
  const kernels = new WebAssembly.Instance(compiled, { env: { memory } }).exports;
  return { kernels, bytes: Buffer.from(memory.buffer), view: new DataView(memory.buffer) };
}

/**
 * Lays out areas of these sizes in the thread's one scratch memory, the first at address 0. They are valid until the next
 * call. Such a memory never shrinks, so the one that a huge row took is given up.
 */
export function scratchFor<Name extends string>(sizes: Record<Name, number>): Scratch & Record<Name, Address> {
  const areas = {} as Record<Name, Address>;
  let size = 0;
  for (const name in sizes) {
    areas[name] = size;
    size += slack * Math.ceil(1 + sizes[name] / slack);
  }
  const wanted = Math.max(usualBytes, size);
  if (!current || current.bytes.length < size || current.bytes.length > 2 * wanted) current = instantiate(wanted);
  return Object.assign(areas, current);
}

/** A list of 32-bit numbers in the scratch memory. */
export const listAt = ({ bytes }: Scratch, address: Address, count: number): Int32Array =>
  new Int32Array(bytes.buffer, address, count);

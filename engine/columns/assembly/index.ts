// The hot loops, in AssemblyScript, which the build compiles to WebAssembly. They keep no state and allocate nothing:
// every argument of type usize is an address in the scratch memory of ../kernels.ts, which also describes each of them.
export { decodeBytes, decodeDates, decodeDecimals, decodeFixed } from './rows';
export { extremesOfBytes, extremesOfNumbers } from './extremes';
export { packBits, unpackDeltas } from './packing';
export { addLengths, dropLengths, joinValues } from './strings';

export const pad = (value: bigint | number, digits = 2): string => String(value).padStart(digits, '0');

/** In upper case, as the server's HEX() gives it. */
export const hexOf = (bytes: Buffer, start?: number, end?: number): string =>
  bytes.toString('hex', start, end).toUpperCase();

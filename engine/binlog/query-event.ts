import { isAscii, isUtf8 } from 'node:buffer';
import { eventTypes, type Cursor } from './events.ts';

export interface Statement {
  /** The default database. */
  database: string;
  /** Undefined if its character set leaves its names in doubt. */
  text?: string;
  /** Its first bytes, one to a character. They hold its first keyword in every character set that a client may use. */
  start: string;
  backslashEscapes: boolean;
  /** Set if double quotes hold a name, in which a backslash never escapes. */
  ansiQuotes?: true;
  /** The databases of the tables that it opened, as MySQL lists them for its replicas. MariaDB has no such list. */
  opened?: string[] | 'unknown';
}

/** The status variables of a query event, as far as its databases. The server calls them `Q_FLAGS2_CODE` and so on. */
const statusCodes = {
  ...{ flags2: 0, sqlMode: 1, autoIncrement: 3, charset: 4, timeZone: 5, catalogNz: 6, lcTimeNames: 7 },
  ...{ charsetDatabase: 8, tableMapForUpdate: 9, masterDataWritten: 10, invoker: 11, updatedDbNames: 12 },
} as const;
const statusSizes: Record<number, number> = {
  [statusCodes.flags2]: 4,
  [statusCodes.sqlMode]: 8,
  [statusCodes.autoIncrement]: 4,
  [statusCodes.charset]: 6,
  [statusCodes.lcTimeNames]: 2,
  [statusCodes.charsetDatabase]: 2,
  [statusCodes.tableMapForUpdate]: 8,
  [statusCodes.masterDataWritten]: 4,
};
/** The others hold this many strings, each after a byte of length. */
const statusStrings: Record<number, number> = {
  [statusCodes.timeZone]: 1,
  [statusCodes.catalogNz]: 1,
  [statusCodes.invoker]: 2,
};
const [ansiQuotes, noBackslashEscapes] = [1 << 2, 1 << 20];
/** A list holds no more. In its place the server writes the count 254, as it does if foreign keys may cascade. */
const maxListed = 16;
/** LOAD DATA's event also has the file's id, where its name stands in the text, and what to do with duplicates. */
const loadFieldsLength = 13;
const startLength = 4096;

const isUtf8Collation = (id: number): boolean =>
  [33, 45, 46, 76, 83].includes(id) || (id >= 192 && id <= 247) || (id >= 255 && id <= 323);

/** Nearly every statement is this, so it is known without being decoded. */
export function isBegin({ data, at, end }: Cursor): boolean {
  const text = at + 14 + data.readUInt8(at + 8) + data.readUInt16LE(at + 11);
  return end - text === 5 && data[text] === 0x42 && data.readUInt32BE(text + 1) === 0x4547_494e;
}

function readOpened(status: Buffer): Statement['opened'] {
  const count = status.readUInt8(0);
  if (count === 0 || count > maxListed) return 'unknown';
  const names = status.toString('utf8', 1).split('\0').slice(0, -1).slice(0, count);
  // An empty name is the server's own mark for a table that a foreign key references.
  return names.length < count || names.includes('') ? 'unknown' : names;
}

export function readStatement(body: Cursor, type: number): Statement {
  body.at += 8;
  const databaseLength = body.whole(1);
  body.at += 2;
  const statusLength = body.whole(2);
  if (type === eventTypes.executeLoadQuery) body.at += loadFieldsLength;
  const statusEnd = body.at + statusLength;
  let [sqlMode, collation] = [0, 0];
  let opened: Statement['opened'];
  while (body.at < statusEnd) {
    const code = body.whole(1);
    if (code === statusCodes.sqlMode) sqlMode = body.data.readUInt32LE(body.at);
    if (code === statusCodes.charset) collation = body.data.readUInt16LE(body.at);
    if (code === statusCodes.updatedDbNames) opened = readOpened(body.data.subarray(body.at, statusEnd));
    const strings = statusStrings[code];
    if (strings) for (let nth = 0; nth < strings; nth++) body.take(body.whole(1));
    else body.at += statusSizes[code] ?? Infinity;
  }
  const database = body.data.toString('utf8', statusEnd, statusEnd + databaseLength);
  body.at = statusEnd + databaseLength + 1;
  const rest = type === eventTypes.compressedQuery ? body.inflated() : body;
  const bytes = rest.take(rest.end - rest.at);
  const isPlain = isAscii(bytes) || (isUtf8Collation(collation) && isUtf8(bytes));
  return {
    database,
    text: isPlain ? bytes.toString() : undefined,
    start: bytes.toString('latin1', 0, startLength),
    backslashEscapes: !(sqlMode & noBackslashEscapes),
    ...(sqlMode & ansiQuotes ? { ansiQuotes: true } : {}),
    opened,
  };
}

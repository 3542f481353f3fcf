// A value is null, a number, a string, or for a binary column its hex.

const integers = ['INT', 'SMALLINT', 'BIGINT UNSIGNED'].map((sql) => ({ kind: 'integer', sql }));
const binaries = ['BINARY(3)', 'VARBINARY(3)'].map((sql) => ({ kind: 'binary', sql }));
export const [plainInteger] = integers;

/** The one or two types that a seed's keys have. With so few, foreign keys can share columns. */
export function drawTypes(chance, profile, isMariadb) {
  const noPad = isMariadb ? 'utf8mb4_unicode_nopad_ci' : 'utf8mb4_0900_ai_ci';
  const collation = chance.pick(['utf8mb4_bin', 'utf8mb4_general_ci', 'latin1_swedish_ci', noPad]);
  const text = { kind: 'text', sql: `${chance.pick(['VARCHAR', 'VARCHAR', 'CHAR'])}(6) COLLATE ${collation}` };
  const types = [...(profile.textKeys ? [text] : []), ...(profile.binaryKeys ? [chance.pick(binaries)] : [])];
  return types.length > 0 && chance.odds(0.6) ? types : [...types, chance.pick(integers)];
}

export function nthValue({ kind }, nth) {
  if (kind === 'integer') return nth;
  if (kind === 'text') return `${'aeo'[nth % 3]}${Math.floor(nth / 3)}`;
  return Buffer.from([(nth * 37) % 256, 0xff, 0].slice(0, 1 + (nth % 3))).toString('hex');
}

const accented = { a: 'á', e: 'é', o: 'ó' };

/** Other bytes, which some collations find equal. */
export function respelled(chance, { kind }, value) {
  if (kind !== 'text' || value === null) return value;
  const plain = folded(value);
  return chance.pick([plain, plain.toUpperCase(), plain.replace(/^./, (first) => accented[first]), `${plain} `]);
}

/** Alike for values that may be equal. It only steers the writes: the server decides what is equal. */
export const folded = (value) =>
  typeof value === 'string' ? value.normalize('NFD').replace(/\W/g, '').toLowerCase() : value;

export function literal({ kind }, value) {
  if (value === null) return 'NULL';
  return { integer: `${value}`, text: `'${value}'`, binary: `x'${value}'` }[kind];
}

/** SQL for a row as one line, which MySQL and DuckDB spell alike. */
export function lineSql(columns, reader) {
  const field = ({ name, type: { kind } }) => {
    if (kind === 'integer') return `CAST(${name} AS CHAR)`;
    if (kind === 'binary') return `LOWER(HEX(${name}))`;
    return reader === 'mysql' ? `CONVERT(${name} USING utf8mb4)` : name;
  };
  return `CONCAT_WS('|', ${columns.map((column) => `COALESCE(${field(column)}, 'NULL')`).join(', ')})`;
}

export function rowOfLine(columns, line) {
  const fields = line.split('|');
  const valueOf = ({ kind }, field) => (field === 'NULL' ? null : kind === 'integer' ? Number(field) : field);
  return Object.fromEntries(columns.map(({ name, type }, nth) => [name, valueOf(type, fields[nth])]));
}

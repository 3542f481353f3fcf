import fc from 'fast-check';

// Random columns: each is a type, and SQL literals of that type with its extremes among them.

export const seed = Number(process.env.SEED ?? 20_260_101);
/** How many times more cases than usual the property tests try. */
export const effort = Number(process.env.EFFORT ?? 1);

const column = (type, value) => ({ type, value });
const pad = (value, digits = 2) => String(value).padStart(digits, '0');
const whole = (min, max) => fc.integer({ min, max });

const integers = fc
  .tuple(
    fc.constantFrom(['TINYINT', 8n], ['SMALLINT', 16n], ['MEDIUMINT', 24n], ['INT', 32n], ['BIGINT', 64n]),
    fc.constantFrom('', ' UNSIGNED', ' ZEROFILL'),
  )
  .map(([[name, bits], sign]) => {
    const min = sign ? 0n : -(2n ** (bits - 1n));
    const max = min + 2n ** bits - 1n;
    return column(name + sign, fc.oneof(fc.bigInt({ min, max }), fc.constantFrom(min, max, 0n, 1n, 2n)).map(String));
  });

const decimals = fc
  .tuple(fc.oneof(whole(1, 65), fc.constantFrom(9, 10, 15, 16, 18, 19, 38, 39)), whole(0, 30))
  .map(([precision, wanted]) => {
    const scale = Math.min(wanted, precision);
    const max = 10n ** BigInt(precision) - 1n;
    const value = fc.oneof(fc.bigInt({ min: -max, max }), fc.constantFrom(max, -max, 0n, -1n)).map((unscaled) => {
      const digits = pad(unscaled < 0 ? -unscaled : unscaled, scale + 1);
      return `'${unscaled < 0 ? '-' : ''}${scale ? `${digits.slice(0, -scale)}.${digits.slice(-scale)}` : digits}'`;
    });
    return column(`DECIMAL(${precision}, ${scale})`, value);
  });

const finite = { noNaN: true, noDefaultInfinity: true };
const floats = fc.constantFrom(
  column(
    'FLOAT',
    fc.float(finite).map((value) => value.toExponential()),
  ),
  column(
    'DOUBLE',
    fc.double(finite).map((value) => value.toExponential()),
  ),
  column(
    'FLOAT(9, 3)',
    whole(-1e8, 1e8).map((value) => String(value / 1000)),
  ),
);

const day = (years) =>
  fc.tuple(years, whole(0, 12), whole(0, 31)).map(([y, m, d]) => `${pad(y, 4)}-${pad(m)}-${pad(d)}`);
const anyDay = fc.oneof(
  day(whole(0, 9999)),
  day(whole(1969, 1972)),
  fc.constantFrom('0000-00-00', '9999-12-31', '2000-02-29', '1900-02-29'),
);
const clock = (hours, digits) =>
  fc
    .tuple(hours, whole(0, 59), whole(0, 59), whole(0, 10 ** digits - 1))
    .map(([h, m, s, f]) => `${pad(h)}:${pad(m)}:${pad(s)}${digits ? `.${pad(f, digits)}` : ''}`);
const temporals = fc.constantFrom(0, 1, 2, 3, 4, 5, 6).chain((digits) => {
  const at = (days) =>
    fc.tuple(days, fc.oneof(clock(whole(0, 23), digits), fc.constant('00:00:00'))).map(([d, t]) => `'${d} ${t}'`);
  const realDay = fc
    .tuple(whole(1971, 2037), whole(1, 12), whole(1, 28))
    .map(([y, m, d]) => `${y}-${pad(m)}-${pad(d)}`);
  return fc.constantFrom(
    column(
      'DATE',
      anyDay.map((text) => `'${text}'`),
    ),
    column(`DATETIME(${digits})`, at(anyDay)),
    column(`TIMESTAMP(${digits})`, fc.oneof(at(realDay), at(realDay), fc.constant("'0000-00-00 00:00:00'"))),
    column(
      `TIME(${digits})`,
      fc
        .tuple(fc.constantFrom('', '-'), clock(fc.oneof(whole(0, 837), fc.constant(0)), digits))
        .map(([sign, t]) => `'${sign}${t}'`),
    ),
    column('YEAR', fc.oneof(whole(1901, 2155), fc.constant(0)).map(String)),
  );
});

const pieces = [...'aAbcChzZsS019 \t\n%_|\\\'"-.ßäÄéÉåñøæİıſ€中文あア😀😁\u0301\u200b\0', 'ch', 'ss', 'ae', 'aa', 'll'];
const textOf = (charset, maxLength) =>
  fc
    .array(fc.constantFrom(...pieces), { maxLength })
    .map((text) => `CONVERT(_utf8mb4 x'${Buffer.from(text.join('')).toString('hex')}' USING ${charset})`);
const collations =
  `utf8mb4_0900_ai_ci utf8mb4_0900_as_cs utf8mb4_0900_bin utf8mb4_bin utf8mb4_general_ci utf8mb4_unicode_ci
  utf8mb4_unicode_520_ci utf8mb4_cs_0900_ai_ci utf8mb4_de_pb_0900_ai_ci utf8mb4_da_0900_ai_ci utf8mb4_es_trad_0900_ai_ci
  utf8mb4_turkish_ci utf8mb4_ja_0900_as_cs utf8mb3_general_ci latin1_swedish_ci latin1_german2_ci latin1_bin ascii_general_ci
  gbk_chinese_ci cp932_japanese_ci ujis_japanese_ci utf16_unicode_ci utf32_bin ucs2_general_ci`.split(/\s+/);
const texts = (...types) =>
  fc
    .tuple(fc.constantFrom(...types), fc.constantFrom(...collations))
    .map(([type, collation]) => column(`${type} COLLATE ${collation}`, textOf(collation.split('_')[0], 6)));

const bytesOf = (maxLength) =>
  fc
    .array(fc.oneof(whole(0, 255), fc.constantFrom(0, 9, 10, 32, 39, 92, 255)), { maxLength })
    .map((bytes) => `x'${Buffer.from(bytes).toString('hex')}'`);
const binaries = fc.constantFrom('BINARY(5)', 'VARBINARY(12)').map((type) => column(type, bytesOf(5)));
const bits = fc
  .oneof(whole(1, 64), fc.constant(1))
  .map((size) => column(`BIT(${size})`, fc.bigInt({ min: 0n, max: 2n ** BigInt(size) - 1n }).map(String)));
const enums = fc
  .constantFrom("'tin', 'gold', 'it''s', 'a,b'", "'3', '1', '2', '10'", "'z', '', 'né', 'back\\\\slash'")
  .map((labels) => column(`ENUM(${labels})`, whole(0, 4).map(String)));

export const keyColumns = fc.oneof(
  integers,
  decimals,
  floats,
  temporals,
  texts('VARCHAR(12)', 'CHAR(12)'),
  texts('VARCHAR(12)'),
  binaries,
  bits,
  enums,
);

const json = fc.constantFrom(
  'null',
  '4.0',
  '[18446744073709551615, -9223372036854775808, 1e-300]',
  '{"a": {"é": "\\\\u0000\\\\n"}}',
  '""',
);
const others = fc.constantFrom(
  column(
    'JSON',
    json.map((text) => `'${text}'`),
  ),
  column("SET('a', 'b', 'é', 'it''s')", whole(0, 15).map(String)),
  column("SET('', '1', '0')", whole(0, 7).map(String)),
  column(
    'BLOB',
    fc.oneof(
      bytesOf(9),
      fc.constantFrom(250, 251, 252, 65_535).map((size) => `REPEAT('x', ${size})`),
    ),
  ),
  column('MEDIUMTEXT', fc.constantFrom("''", "REPEAT('é', 40000)", "'\\\\N'", "'NULL'")),
  column(
    'GEOMETRY',
    fc.constantFrom("ST_GeomFromText('POINT(1.5 2)', 4326)", "ST_GeomFromText('LINESTRING(0 0, 1e-9 1)')"),
  ),
  column('TINYINT(1)', whole(-128, 127).map(String)),
);

export const valueColumns = fc.oneof(keyColumns, keyColumns, others, texts('TEXT', 'TINYTEXT'));

/** Rows for these columns, drawn from a few values each so that a composite key's leading columns repeat. */
export const rowsOf = (columns, maxRows) =>
  fc
    .tuple(
      ...columns.map(({ value }) =>
        fc.array(value, { minLength: 1, maxLength: columns.length > 1 ? 9 : maxRows, size: 'max' }),
      ),
    )
    .chain((pools) =>
      fc.array(fc.tuple(...pools.map((pool) => fc.constantFrom(...pool))), { maxLength: maxRows, size: 'max' }),
    );

/** Inserts them as an old application would: keeping zero dates, and skipping keys that the collation finds equal. */
export const insertInto = (table, rows) =>
  `SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'` +
  (rows.length > 0
    ? `; INSERT IGNORE INTO ${table} VALUES ${rows.map((row) => `(${row.join(', ')})`).join(', ')}`
    : '');

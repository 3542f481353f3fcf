/**
 * The codes of column types, in results and in the log's table maps alike. Each is named as in the server's
 * `enum_field_types`, without `MYSQL_TYPE_`.
 */
export const typeCodes = {
  tiny: 1,
  short: 2,
  long: 3,
  float: 4,
  double: 5,
  timestamp: 7,
  longlong: 8,
  int24: 9,
  date: 10,
  time: 11,
  datetime: 12,
  year: 13,
  varchar: 15,
  bit: 16,
  // Only the log has these three: the forms that can hold a fraction of a second.
  timestamp2: 17,
  datetime2: 18,
  time2: 19,
  vector: 242,
  json: 245,
  newDecimal: 246,
  enum: 247,
  set: 248,
  blob: 252,
  string: 254,
  geometry: 255,
} as const;

/** A table of wordings, one for each code. The first parameter of each declares the facts that go with its code. */
type Phrases<Context> = Record<string, (facts: never, context: Context) => string>;

/** The data that such a table words: a code, and that code's facts. */
export type DataOf<Table extends Phrases<never>> = {
  [Code in keyof Table]: { code: Code } & (Parameters<Table[Code]> extends [infer Facts, ...unknown[]]
    ? Facts
    : unknown);
}[keyof Table];

export function phrase<Code extends string, Context>(
  table: Record<Code, (facts: never, context: Context) => string>,
  data: { code: Code },
  context: Context,
): string {
  return table[data.code](data as never, context);
}

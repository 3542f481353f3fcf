import type { TableName } from '../../contract/names.ts';
import { viewError, type ViewDefinition } from '../../contract/views.ts';
import { Duck, duckText } from './duck.ts';

// Holds a view's query, as DuckDB parses it, to what it may do. DuckDB's own settings keep it from files besides.

type Node = Record<string, unknown>;

export interface CheckedQuery {
  tables: (TableName & { line: number })[];
  /** Whether it may read a column of this name. */
  mayUse(column: string): boolean;
}

const generators = ['range', 'generate_series', 'unnest'];
/** These read the clock, the session or the catalog, though DuckDB does not mark them all so. */
const unsteady =
  /^(current_|local_?time|pg_|has_\w+_privilege$|duckdb_|json_(de)?serialize_|get(env|variable|_block_size)$|(version|user|session_user|format_type)$)/;
/** SQL calls these without brackets. */
const keywords = /^(current_(date|time|timestamp|user|role|schema|catalog)|localtime(stamp)?|session_user)$/;

/** The functions whose results do not follow from their arguments, and the macros that call those. */
async function findVolatile(duck: Duck): Promise<Set<string>> {
  const all = await duck.query<
    [string, string | null]
  >(`SELECT DISTINCT function_name, macro_definition FROM duckdb_functions()
    WHERE (stability <> 'CONSISTENT' AND function_name <> 'error') OR function_type = 'macro'`);
  const volatile = new Set(all.flatMap(([name, macro]) => (macro === null ? name : [])));
  // The loop also visits those that it adds.
  for (const called of volatile) {
    for (const [name, macro] of all)
      if (macro?.split(/\W/).some((word) => word === called || keywords.test(word))) volatile.add(name);
  }
  return volatile;
}

function* nodesOf(value: unknown, scope: string[] = []): Generator<[Node, scope: string[]]> {
  if (typeof value !== 'object' || value === null) return;
  const node = value as Node;
  const named =
    (node.cte_map as { map?: { key: string }[] } | undefined)?.map?.map(({ key }) => key.toLowerCase()) ?? [];
  if (!Array.isArray(value)) yield [node, scope];
  for (const inner of Object.values(node)) yield* nodesOf(inner, [...scope, ...named]);
}

export async function checkQuery(duck: Duck, view: ViewDefinition): Promise<CheckedQuery> {
  const [[json = ''] = []] = await duck.query<[string]>(
    `SELECT json_serialize_sql(${duckText(view.query.replaceAll('\0', ' '))}, skip_null := true, skip_empty := true)`,
  );
  const parsed = JSON.parse(json) as {
    error_type?: string;
    error_message?: string;
    position?: string;
    statements?: unknown[];
  };
  const bytes = Buffer.from(view.query);
  const lineAt = (offset: unknown): number =>
    Number(offset) <= bytes.length ? bytes.toString('latin1', 0, Number(offset)).split('\n').length : 1;
  const refuse = (problem: string, node?: Node): Error =>
    viewError(view, 'query', problem, node && lineAt(node.query_location));
  if (parsed.error_type === 'parser') {
    throw refuse(`cannot be parsed: ${parsed.error_message}`, { query_location: parsed.position });
  }
  if (parsed.statements?.length !== 1 || view.query.includes('\0')) throw refuse('must be one SELECT');

  const volatile = await findVolatile(duck);
  const builtIn = new Set((await duck.query<[string]>('SELECT view_name FROM duckdb_views() WHERE internal')).flat());
  const [tables, columns, rowNames]: [CheckedQuery['tables'], Set<string>, string[]] = [[], new Set(), []];
  let usesAll = false;
  for (const [node, scope] of nodesOf(parsed.statements)) {
    const [type, name] = [String(node.type), String(node.function_name).toLowerCase()];
    const path = (node.qualified_name as { path?: string[] } | undefined)?.path ?? [];
    const words = [node.column_names ?? [], node.using_columns ?? []]
      .flat()
      .map((word) => (word as string).toLowerCase());
    if (
      (type.endsWith('_NODE') && !/^(SELECT|SET_OPERATION|(RECURSIVE_)?CTE)_NODE$/.test(type)) ||
      type === 'SHOW_REF' ||
      node.class === 'PARAMETER'
    ) {
      throw refuse('must be one SELECT, with no parameter');
    }
    if (node.sample) throw refuse('takes a sample, so that two runs would differ', node);
    const isClock =
      (name === 'age' && (node.arguments as unknown[]).length === 1) ||
      (words.length === 1 && keywords.test(String(words[0])));
    if (isClock || volatile.has(name) || unsteady.test(name)) {
      throw refuse(
        `calls ${words[0] ?? name}(), which does not depend on the tables alone, so that no refresh could be exact`,
        node,
      );
    }
    const called = String((node.function as Node | undefined)?.function_name).toLowerCase();
    if (type === 'TABLE_FUNCTION' && !generators.includes(called))
      throw refuse(`calls ${called}(), but may read only the mirror's tables`, node);
    if (type === 'BASE_TABLE') {
      const [database = '', table, ...more] = path;
      const isOwn =
        table === undefined &&
        scope.includes(database.toLowerCase()) &&
        !builtIn.has(database.toLowerCase()) &&
        !/[./]/.test(database);
      if (!isOwn && (table === undefined || more.length > 0)) {
        throw refuse(`reads ${path.join('.')}, but may read only the mirror's tables, each as database.table`, node);
      }
      if (table !== undefined) tables.push({ database, table, line: lineAt(node.query_location) });
      rowNames.push(table ?? database, ...(typeof node.alias === 'string' ? [node.alias] : []));
      usesAll ||= node.column_name_alias !== undefined;
    }
    for (const word of words) columns.add(word);
    // `o.total.abs()` calls a function on a column.
    if (node.class === 'FUNCTION') for (const word of path.slice(0, -1)) columns.add(word.toLowerCase());
    usesAll ||= ['STAR', 'POSITIONAL_REFERENCE', 'PIVOT'].includes(type) || node.ref_type === 'NATURAL';
  }
  // A table's name by itself stands for its whole row.
  const bare = [...nodesOf(parsed.statements)].flatMap(([{ column_names: names }]) =>
    Array.isArray(names) ? String(names.at(-1)).toLowerCase() : [],
  );
  usesAll ||= rowNames.some((name) => bare.includes(name.toLowerCase()));
  return { tables, mayUse: (column) => usesAll || columns.has(column.toLowerCase()) };
}

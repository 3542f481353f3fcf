import { readFile, stat } from 'node:fs/promises';
import { isMap, isNode, isScalar, isSeq, LineCounter, parseDocument, visit } from 'yaml';
import { usageError } from '../contract/errors.ts';
import { limits } from '../contract/limits.ts';
import { printable } from '../contract/names.ts';
import { formatCount } from '../contract/units.ts';
import { fieldOfView, viewDefinitions, wordViewIssue, type ViewDefinition } from '../contract/views.ts';

export interface ViewsFile {
  views: ViewDefinition[];
  /** Adds the file's name and line to each mention of a view's field in a message. */
  locate: (message: string) => string;
}

/** What pasted text brings along, and YAML's own messages do not name. */
const slips: [RegExp, string][] = [
  [/^```/m, "Drop Markdown's ```."],
  [/^ *\t/m, 'Indent with spaces, not tabs.'],
  [/\u00a0/, 'Replace its no-break spaces with plain ones.'],
];

async function readText(path: string): Promise<string> {
  try {
    if ((await stat(path)).size <= limits.viewsLength)
      return new TextDecoder('utf-8', { fatal: true }).decode(await readFile(path));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const problem =
      error instanceof TypeError ? 'is not in UTF-8. Save it as that' : `cannot be read (${code}). Check its path`;
    throw usageError(`The file of --views, ${printable(path)}, ${problem}.`);
  }
  throw usageError(
    `The file of --views, ${printable(path)}, is larger than ${formatCount(limits.viewsLength)} bytes. Split it.`,
  );
}

export async function readViewsFile(path: string): Promise<ViewsFile> {
  const lineCounter = new LineCounter();
  const text = (await readText(path)).replace(/\r\n?/g, '\n');
  const document = parseDocument(text, { lineCounter, prettyErrors: false, merge: true });
  const at = (offset = 0, more = 0): string => `${printable(path)}, line ${lineCounter.linePos(offset).line + more}: `;
  const [syntax] = document.errors;
  if (syntax?.code === 'MULTIPLE_DOCS')
    throw usageError(`${at(syntax.pos[0])}The views must be one list. Drop this ---.`);
  if (syntax) {
    const fixes = slips.filter(([slip]) => slip.test(text)).map(([, fix]) => fix);
    throw usageError([`${at(syntax.pos[0])}This is not YAML: ${printable(syntax.message)}.`, ...fixes].join(' '));
  }
  visit(document, {
    Alias(_, alias) {
      if (!alias.resolve(document))
        throw usageError(`${at(alias.range?.[0])}YAML takes a * for a reference. Put the value between quotes.`);
    },
    Pair(_, { key, value }) {
      if (!isScalar(key) || !isScalar(value)) return undefined;
      const isJoined =
        value.type !== 'BLOCK_LITERAL' && /--.*\n.*\S/.test(text.slice(value.range?.[0], value.range?.[1]));
      if (key.value === 'query' && isJoined) {
        throw usageError(
          `${at(key.range?.[0])}YAML joins this query's lines, so its comment would hide the rest. Begin it with "query: |".`,
        );
      }
      // A field with nothing after it is one that is left out.
      return value.value === null ? visit.REMOVE : undefined;
    },
  });
  const items = isSeq(document.contents) ? document.contents.items : [];

  /** A line of a query counts from the one after a `|`. */
  const placeOf = (item: unknown, field: unknown, line = 0): string => {
    const pair = isMap(item) ? item.items.find(({ key }) => isScalar(key) && key.value === field) : undefined;
    const isBlock = isScalar(pair?.value) && pair.value.type === 'BLOCK_LITERAL';
    const node = pair?.key ?? item;
    return at(isNode(node) ? node.range?.[0] : 0, isBlock ? line : 0);
  };
  const given: unknown = document.toJS();
  const parsed = viewDefinitions.safeParse(given);
  if (!parsed.success) {
    const word = (issue: (typeof parsed.error.issues)[number]): string => {
      const [nth, field = issue.code === 'unrecognized_keys' ? issue.keys[0] : undefined] = issue.path;
      return (
        placeOf(items[Number(nth)], field) +
        (nth === undefined ? `The file ${issue.message}.` : wordViewIssue(given, issue, issue.path))
      );
    };
    throw usageError(parsed.error.issues.slice(0, 10).map(word).join('\n'));
  }

  const views = parsed.data;
  const locate = (message: string): string =>
    message.replace(
      /The field "(\w+)" of the view (\S*[^\s,])(?:, in its line (\d+),)?/g,
      (all, field: string, name: string, line = '0') => {
        const nth = views.findIndex((view) => view.name === name);
        return nth < 0 ? all : placeOf(items[nth], field, Number(line)) + fieldOfView(name, field);
      },
    );
  return { views, locate };
}

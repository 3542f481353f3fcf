import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { afterAll, expect, test } from '@jest/globals';
import { DefaultLogger, Runtime, Worker } from '@temporalio/worker';

// A history that no longer replays means that a run in progress would be stuck after an upgrade. Guard the change with
// `patched`, and add a set that has it with `npm run record-histories -- NAME`.

Runtime.install({
  logger: new DefaultLogger('ERROR', () => {}),
  telemetryOptions: { logging: { forward: {}, filter: 'off' } },
});
afterAll(() => Runtime.instance().shutdown());

const code = readFileSync('dist/workflow-bundle.js', 'utf8');
const sets = readdirSync('test/histories');
const textsOf = (set) =>
  Object.fromEntries(
    readdirSync(`test/histories/${set}`)
      .sort()
      .map((file) => [file.replace('.json', ''), readFileSync(`test/histories/${set}/${file}`, 'utf8')]),
  );

/** The class of the error of each history that this code does not replay. */
async function failuresWith(code, texts) {
  // A child's id begins with its parent's, which a history does not hold.
  const histories = Object.entries(texts).map(([name, text]) => ({
    workflowId: name.replace(/-(first|second|last)$/, ''),
    history: JSON.parse(text),
  }));
  const [names, failures] = [Object.keys(texts), {}];
  for await (const { error } of Worker.runReplayHistories({ workflowBundle: { code } }, histories)) {
    const name = names.shift();
    if (error) failures[name] = error.name;
  }
  expect(names).toEqual([]);
  return failures;
}

test.each([
  ['success', 'WORKFLOW_EXECUTION_COMPLETED'],
  ['refresh', '"follow".*"seal".*"patchRange".*_TYPE_WORKFLOW_EXECUTION_COMPLETED'],
  ['restore', '"loadPart".*_TYPE_WORKFLOW_EXECUTION_COMPLETED'],
  ['success-child', '"copyRange"'],
  ['retry', 'CHILD_WORKFLOW_EXECUTION_FAILED.*"retryFailed".*_TYPE_WORKFLOW_EXECUTION_COMPLETED'],
  ['cancel', '"pause".*"follow".*"unpause".*_TYPE_WORKFLOW_EXECUTION_CANCELED'],
  ['continue-as-new-first', 'WORKFLOW_EXECUTION_CONTINUED_AS_NEW'],
  ['continue-as-new-last', '"continuedExecutionRunId".*_TYPE_WORKFLOW_EXECUTION_COMPLETED'],
])('the history %s holds what its name says, and nothing of the machine that recorded it', (name, pattern) => {
  for (const set of sets) {
    const text = textsOf(set)[name];
    expect(text).toMatch(new RegExp(pattern, 's'));
    const decoded = text.replace(/"data":"([^"]*)"/g, (_, data) => atob(data));
    expect(decoded).not.toMatch(/\d@[\w.-]+|\/(tmp|home|Users|var)\/|node_modules|127\.0\.0\.1/);
  }
});

test("the first release's histories are as it recorded them", () => {
  const hash = createHash('sha256').update(Object.values(textsOf('cda0285')).join(''));
  expect(hash.digest('hex')).toBe('9e31958b87bc049e2859e0b7d5d7d9f46c7f5cb9dd829bb1a192a7d96771c953');
});

test('one history takes over the children of the run before it', () => {
  expect(textsOf('hand-over')['continue-as-new-second']).toContain('"awaitChildren"');
});

test('one fails during the copy, since its seal would be too large', () => {
  const text = textsOf('fail-early')['too-large'];
  expect(text).toMatch(
    /"follow".*an UPDATE that used.*CHILD_WORKFLOW_EXECUTION_CANCELED.*_TYPE_WORKFLOW_EXECUTION_FAILED/s,
  );
  expect(text).not.toContain('"seal"');
});

test('one is of a mirror that is overtaken and starts again, and one of a prune', () => {
  const texts = textsOf('mirror');
  expect(texts['mirror-first']).toMatch(
    /"inspectMirror".*Another run has committed.*WORKFLOW_EXECUTION_CONTINUED_AS_NEW/s,
  );
  expect(texts['mirror-last']).toMatch(/"inspectMirror".*"follow".*_TYPE_WORKFLOW_EXECUTION_COMPLETED/s);
  expect(texts.prune).toMatch(/"prune".*_TYPE_WORKFLOW_EXECUTION_COMPLETED/s);
});

test('one is of a mirror with a view, one of materialize, and one of a rehearsal', () => {
  const texts = textsOf('views');
  expect(texts.views).toMatch(/"publish".*"materialize".*"prune".*_TYPE_WORKFLOW_EXECUTION_COMPLETED/s);
  expect(texts.materialize).toMatch(/"planViews".*"refreshPartitions".*_TYPE_WORKFLOW_EXECUTION_COMPLETED/s);
  expect(texts.rehearsal).toMatch(/"keepMatching"(?!.*"swapIn").*"dropStaging"/s);
});

test.each(sets)('every history of %s replays', async (set) => {
  expect(await failuresWith(code, textsOf(set))).toEqual({});
});

test('replay catches a workflow that has dropped a step', async () => {
  const changed = code.replace('.verify(ref, rows)', '.publish(ref)');
  expect(changed === code).toBe(false);
  const error = 'DeterminismViolationError';
  expect(await failuresWith(changed, textsOf('cda0285'))).toEqual({
    success: error,
    refresh: error,
    retry: error,
    'continue-as-new-last': error,
  });
});

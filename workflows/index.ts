export { copyRange, loadPart, patchRange } from './job-workflows.ts';
export { prune } from './prune.ts';
export { restore } from './restore.ts';
export { mirror, refresh, snapshot } from './snapshot.ts';

export { copyRange, loadPart, patchRange } from './job-workflows.ts';
export { restore } from './restore.ts';
export { refresh, snapshot } from './snapshot.ts';

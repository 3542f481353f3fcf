export { copyRange, loadPart, patchRange } from './children.ts';
export { restore } from './restore.ts';
export { refresh, snapshot } from './snapshot.ts';

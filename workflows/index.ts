export { copyRange, loadPart } from './children.ts';
export { restore } from './restore.ts';
export { snapshot } from './snapshot.ts';

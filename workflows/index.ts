export { copyRange } from './copy-range.ts';
export { snapshot } from './snapshot.ts';

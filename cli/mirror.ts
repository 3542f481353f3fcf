import { mirrorInput } from '../contract/input.ts';
import type { RefreshResult } from '../contract/results.ts';
import { normalizeDestination } from '../engine/store/destination.ts';
import { inputFromFlags } from './flags.ts';
import { launch, splitOptions, type LaunchFlags } from './launch.ts';
import { printRefresh } from './print-snapshot.ts';

export async function run(tables: string[], options: LaunchFlags): Promise<void> {
  const [flags, fields] = splitOptions(options);
  const input = inputFromFlags(mirrorInput, { tables, ...fields });
  input.to = normalizeDestination(input.to, process.cwd());
  const result = await launch<RefreshResult>({ type: 'mirror', input, destination: input.to, flags });
  if (result) printRefresh(result, flags.json);
}

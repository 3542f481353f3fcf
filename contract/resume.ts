import { shellWord } from './names.ts';
import { defaults } from './settings.ts';
import { argumentFields, flagOf, type Starter } from './starter.ts';

/** The workflows that have jobs, and so a progress, and can be paused and retried. */
export const runTypes = ['snapshot', 'refresh', 'mirror', 'restore', 'materialize'] as const;

/** The workflow, and the least input, that go on with an unfinished run. */
export interface Resume {
  type: (typeof runTypes)[number];
  input: Record<string, string | string[] | undefined>;
}

/** The same as a command that can be pasted into a shell. */
export function resumeCommand({ type, input }: Resume, taskQueue: string, starter: Starter): string {
  const given = { ...input, taskQueue: taskQueue === defaults.taskQueue ? undefined : taskQueue };
  const [args, flags]: [string[], string[]] = [[], []];
  for (const [field, value] of Object.entries<Resume['input'][string]>(given)) {
    if (value === undefined) continue;
    if (argumentFields.includes(field)) args.push(...[value].flat());
    else flags.push(...[value].flat().flatMap((one) => [flagOf(field), one]));
  }
  // An argument that begins with a dash would be taken for a flag.
  const words = args.some((arg) => arg.startsWith('-')) ? [...flags, '--', ...args] : [...args, ...flags];
  return ['rangesnap', type, ...(starter === 'local' ? ['--local'] : []), ...words].map(shellWord).join(' ');
}

export const resumeAdvice = (command: string): string => `To go on from where it stopped: ${command}`;

export const resumeAdviceForTemporal = ({ type, input }: Resume): string =>
  resumeAdvice(`start the workflow ${type} with the input ${JSON.stringify(input)}`);

#!/usr/bin/env node
import { CommanderError } from 'commander';
import { exitCodes, RangesnapError, toSafeError } from '../contract/errors.ts';
import { printJson, say } from './output.ts';
import { program } from './program.ts';

// The notice is about future releases of the SDK, which a user of this command cannot choose.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
// As in `rangesnap plan | head`.
process.stdout.on('error', () => process.exit(exitCodes.permanent));

function report(error: unknown): number {
  const isFlag = error instanceof CommanderError;
  if (isFlag && error.exitCode === 0) return 0;
  const safe = isFlag ? new RangesnapError('usage', error.message.replace(/^error: /, '')) : toSafeError(error);
  const [kind, message] = [safe.kind, safe.messageFor('command')];
  // Commander has printed its own.
  if (!isFlag) say(`error: ${message}`);
  if (process.argv.includes('--json')) printJson({ error: { kind, message } });
  return exitCodes[kind];
}

const code = await program.parseAsync().then(() => Number(process.exitCode ?? 0), report);
// Threads and connections of an embedded worker would keep the process alive.
process.stdout.write('', () => process.stderr.write('', () => process.exit(code)));

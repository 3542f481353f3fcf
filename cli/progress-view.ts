import { fractionDone, progressLine } from '../contract/progress-text.ts';
import type { Progress } from '../contract/results.ts';
import { formatBar } from '../contract/units.ts';
import { say } from './output.ts';

const plainEveryMs = 5000;

/** Progress on stderr: one line that redraws itself on a terminal, and plain lines elsewhere. */
export class ProgressView {
  readonly isTerminal = process.stderr.isTTY && process.env.TERM !== 'dumb';
  private readonly said = new Set<string>();
  private last = { state: '', line: '', at: 0 };

  show(progress: Progress): void {
    const [line, state] = [progressLine(progress), `${progress.phase} ${progress.waiting}`];
    if (this.isTerminal) {
      // The line may be cut before it.
      if (progress.waiting) this.note(`Waiting: ${progress.waiting}`);
      const done = fractionDone(progress);
      const text = `${formatBar(done, 14)} ${String(Math.floor(100 * done)).padStart(3)}% ${line}`;
      process.stderr.write(`\r\x1b[K${text.slice(0, (process.stderr.columns || 80) - 1)}`);
    } else if (state !== this.last.state || (line !== this.last.line && Date.now() > this.last.at + plainEveryMs)) {
      say(line);
      this.last = { state, line, at: Date.now() };
    }
  }

  /** A line that stays, said once however often it is given. */
  note(text: string): void {
    if (this.said.has(text)) return;
    this.said.add(text);
    this.clear();
    say(text);
  }

  clear(): void {
    if (this.isTerminal) process.stderr.write('\r\x1b[K');
  }
}

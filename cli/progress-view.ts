import type { TableProgress } from '../contract/jobs.ts';
import { fractionDone, progressLine, type WorkUnits } from '../contract/progress-text.ts';
import type { Progress } from '../contract/results.ts';
import { formatBar } from '../contract/units.ts';
import { isQuiet, say } from './output.ts';

/** When stderr is no terminal, the least time between two lines of the same phase. */
const plainEveryMs = 5000;
/** The same for a live mirror, which may write to a log for a year. */
const liveEveryMs = 60_000;

/** Progress on stderr: one line that redraws itself on a terminal, and plain lines elsewhere. */
export class ProgressView {
  readonly isTerminal = process.stderr.isTTY && process.env.TERM !== 'dumb' && !isQuiet();
  private readonly said = new Set<string>();
  private last = { state: '', line: '', at: 0 };

  constructor(private readonly units: WorkUnits) {}

  show(progress: Progress, tableProgress?: TableProgress): void {
    if (isQuiet()) return;
    const line = progressLine(progress, this.units, tableProgress);
    const state = `${progress.phase} ${progress.waiting} ${progress.mirror?.lagSeconds === undefined}`;
    if (this.isTerminal) {
      // The reason for a wait ends the progress line, where a narrow terminal cuts it off, so it also gets its own line.
      if (progress.waiting) this.note(`Waiting: ${progress.waiting}`);
      const done = fractionDone(progress);
      const text = progress.mirror
        ? line
        : `${formatBar(done, 14)} ${String(Math.floor(100 * done)).padStart(3)}% ${line}`;
      process.stderr.write(`\r\x1b[K${text.slice(0, (process.stderr.columns || 80) - 1)}`);
    } else if (
      state !== this.last.state ||
      (line !== this.last.line && Date.now() > this.last.at + (progress.mirror ? liveEveryMs : plainEveryMs))
    ) {
      say(line);
      this.last = { state, line, at: Date.now() };
    }
  }

  /** Prints a line above the progress bar. The same text is printed only once. */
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

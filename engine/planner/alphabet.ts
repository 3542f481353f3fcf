/**
 * What the planner has learnt of one collation: the server's weight for each character met so far. It only steers
 * guesses, so a collation that weighs characters by their neighbours costs some probes and nothing else.
 */
export class Alphabet {
  private readonly weights = new Map<string, string>();
  /** One character for each weight, in order: of those seen in keys, and of those merely tried. */
  private readonly seen: string[] = [];
  private readonly tried: string[] = [];

  knows(character: string): boolean {
    return this.weights.has(character);
  }

  /** `weight` is the hex of WEIGHT_STRING. Of a collation with several levels, the first decides most of the order. */
  learn(character: string, weight: string): void {
    this.weights.set(character, /^((?:.{4})+?)0000.{4}/.exec(weight)?.[1] ?? weight);
    this.insert(this.tried, character);
  }

  see(text: string): void {
    for (const character of text) if (this.knows(character)) this.insert(this.seen, character);
  }

  weigh(character: string | undefined): string {
    return character === undefined ? '' : (this.weights.get(character) ?? character);
  }

  /**
   * The characters after `low` and before `high`, in order. Those that keys really use come first, which halves hex
   * digits among the sixteen of them and not among the code points between.
   */
  between(low: string | undefined, high: string): string[] {
    const slice = (sorted: string[]): string[] =>
      sorted.slice(this.countBelow(sorted, `${this.weigh(low)}\0`), this.countBelow(sorted, this.weigh(high)));
    const seen = slice(this.seen);
    return seen.length > 0 ? seen : slice(this.tried);
  }

  private countBelow(sorted: string[], weight: string): number {
    let [low, high] = [0, sorted.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.weigh(sorted[middle]) < weight) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  private insert(sorted: string[], character: string): void {
    const at = this.countBelow(sorted, this.weigh(character));
    if (at === sorted.length || this.weigh(sorted[at]) !== this.weigh(character)) sorted.splice(at, 0, character);
  }
}

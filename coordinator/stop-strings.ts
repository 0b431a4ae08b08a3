// Cuts streamed text at the first stop string, holding back only what may be the start of one.

export class StopStrings {
  private readonly stops: readonly string[];
  private held = '';
  private found: string | undefined;

  constructor(stops: readonly string[]) {
    // Half a surrogate pair would cut a character in two.
    this.stops = stops.filter((stop) => stop !== '').map((stop) => stop.toWellFormed());
  }

  get stopped(): boolean {
    return this.found !== undefined;
  }

  /** The stop string that ended the text. */
  get stopString(): string | undefined {
    return this.found;
  }

  /** How many of the last characters have not been shown: a possible stop string's start, or all from an actual one on. */
  get withheld(): number {
    return this.held.length;
  }

  /** The text that can now be shown. With `isLast`, nothing is held back. */
  push(piece: string, isLast: boolean): string {
    const text = this.held + piece;
    const matches = this.stops.map((stop) => ({ stop, at: text.indexOf(stop) })).filter(({ at }) => at >= 0);
    const first = matches.sort((a, b) => a.at - b.at).at(0);
    this.found = first?.stop;
    const shown = first?.at ?? (isLast ? text.length : this.startOfPossibleStop(text));
    this.held = text.slice(shown);
    return text.slice(0, shown);
  }

  private startOfPossibleStop(text: string): number {
    for (let start = 0; start < text.length; start++) {
      const tail = text.slice(start);
      if (this.stops.some((stop) => stop.startsWith(tail))) return start;
    }
    return text.length;
  }
}

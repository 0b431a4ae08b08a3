// Ends a thought that has used up its tokens, by forcing the tags that close `think` and open `response`.
import { Marker } from '../../model/stop-ids.js';
import type { Tokenizer } from '../../model/tokenizer.js';

export class ThinkingBudget {
  /** The ids that begin a tag. The first of them ends the thought. */
  private readonly tagStarts: readonly number[];
  private readonly closingIds: readonly number[];

  constructor(
    private readonly tokens: number,
    tokenizer: Tokenizer,
  ) {
    this.tagStarts = tokenizer.encode(Marker.open + Marker.close, true);
    this.closingIds = tokenizer.encode(`${Marker.close}think${Marker.sep}${Marker.open}response${Marker.sep}`, true);
  }

  /** The tokens that must follow `generated`. There are none if the model ended its thought within the budget. */
  forcedAfter(generated: readonly number[]): number[] {
    if (generated.length < this.tokens) return [];
    const end = generated.findIndex((id) => this.tagStarts.includes(id));
    if (end < 0) return [...this.closingIds];
    return end < this.tokens ? [] : this.closingIds.slice(generated.length - end);
  }
}

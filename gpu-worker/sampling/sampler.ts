// Chooses one sequence's tokens. It holds all that a choice depends on besides the logits: the tokens generated so far,
// the penalties, the thinking budget and the grammar's matcher. Its state follows from the settings and those tokens
// alone, so drafts, batching and resuming cannot change a choice.
import type { Matcher } from '../../model/grammar/index.js';
import type { Penalties } from './penalties.js';
import { choose, type ChoiceRule, type SampledToken } from './sample.js';
import type { ThinkingBudget } from './thinking-budget.js';

export interface SamplerParts {
  readonly penalties?: Penalties;
  readonly budget?: ThinkingBudget;
  readonly matcher?: Matcher;
}

export class Sampler {
  private readonly generated: number[] = [];

  constructor(
    private readonly rule: ChoiceRule,
    private readonly promptLength: number,
    private readonly parts: SamplerParts = {},
  ) {}

  /** Where the next token will stand in the sequence. */
  get position(): number {
    return this.promptLength + this.generated.length;
  }

  /** Chooses the next token without accepting it. Undefined if the logits are not finite. */
  sample(logits: Float32Array): SampledToken | undefined {
    return choose(logits, this.rule, this.position, this.adjusted(logits));
  }

  /** Appends a token. Returns false, and changes nothing, if the grammar forbids it. */
  accept(id: number): boolean {
    if (this.parts.matcher?.accept(id) === false) return false;
    this.parts.penalties?.count(id, 1);
    this.generated.push(id);
    return true;
  }

  /** Takes back the last `count` accepted tokens. */
  rollBack(count: number): void {
    if (count === 0) return;
    this.parts.matcher?.rollBack(count);
    for (const id of this.generated.splice(-count)) this.parts.penalties?.count(id, -1);
  }

  /**
   * Samples and accepts a token for each row of `logits`, up to and including the first that differs from the draft in
   * its place. `logits` has one row more than there are drafts. It stops before a row that is not finite.
   */
  verify(logits: readonly Float32Array[], drafts: readonly number[]): SampledToken[] {
    const tokens: SampledToken[] = [];
    for (const [row, values] of logits.entries()) {
      const token = this.sample(values);
      if (!token) break;
      if (!this.accept(token.id)) throw new Error(`the grammar refused token ${token.id}, which its mask had allowed`);
      tokens.push(token);
      if (token.id !== drafts[row]) break;
    }
    return tokens;
  }

  /**
   * At most `limit` drafts for the next pass: the text that the budget or the grammar forces, and between such stretches
   * the drafter's `proposed` ids, for as long as they agree with it and are allowed.
   */
  constrainDrafts(proposed: readonly number[], limit: number): number[] {
    const drafts: number[] = [];
    while (drafts.length < limit) {
      const room = limit - drafts.length;
      const forced = this.forcedTokens(room).slice(0, room);
      const isOnProposal = drafts.every((id, at) => id === proposed[at]);
      const next = forced.length === 0 && isOnProposal ? proposed.slice(drafts.length, drafts.length + 1) : forced;
      const refused = next.findIndex((id) => !this.accept(id));
      drafts.push(...(refused < 0 ? next : next.slice(0, refused)));
      if (next.length === 0 || refused >= 0) break;
    }
    this.rollBack(drafts.length);
    return drafts;
  }

  close(): void {
    this.parts.matcher?.close();
  }

  private forcedTokens(limit: number): number[] {
    const closing = this.closingOfThought();
    return closing.length > 0 ? closing : (this.parts.matcher?.forcedTokens(limit) ?? []);
  }

  /** What the thinking budget forces now. It waits while the grammar cannot take its first token. */
  private closingOfThought(): number[] {
    const closing = this.parts.budget?.forcedAfter(this.generated) ?? [];
    if (closing.length === 0 || !this.accept(closing[0])) return [];
    this.rollBack(1);
    return closing;
  }

  /** The logits to choose by. K3's own are left as they are, since log-probabilities are reported from them. */
  private adjusted(logits: Float32Array): Float32Array {
    const { penalties, matcher } = this.parts;
    const forced = this.closingOfThought().at(0);
    if (forced !== undefined) return new Float32Array(logits.length).fill(-Infinity).fill(0, forced, forced + 1);
    if (!penalties && !matcher?.isMasking) return logits;
    const adjusted = logits.slice();
    penalties?.apply(adjusted);
    matcher?.mask(adjusted);
    return adjusted;
  }
}

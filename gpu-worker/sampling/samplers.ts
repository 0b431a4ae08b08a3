// The samplers of the open sequences. They live on the GPU worker, so that logits never cross to another thread and a
// grammar's masks never hold up the coordinator.
import type { Grammars, OutputGrammar } from '../../model/grammar/index.js';
import type { Tokenizer } from '../../model/tokenizer.js';
import { UserError } from '../../support/errors.js';
import { Penalties, type PenaltySettings } from './penalties.js';
import { choose, GREEDY, type ChoiceRule, type SampledToken } from './sample.js';
import { Sampler, type SamplerParts } from './sampler.js';
import { ThinkingBudget } from './thinking-budget.js';

export interface SamplerSettings extends ChoiceRule, PenaltySettings {
  readonly grammar?: OutputGrammar;
  readonly thinkingBudget?: number;
}

export interface SamplerOrder {
  readonly settings: SamplerSettings;
  /** The prompt, then what has been generated already. */
  readonly ids: readonly number[];
  readonly promptLength: number;
  /** Where the tokenizer is, which only a grammar or a thinking budget needs. */
  readonly modelRoot: string;
}

/** What a pass computed for one sequence. */
export interface SequenceLogits {
  readonly sequence: number;
  /** Where the token that the first row predicts stands in the sequence. */
  readonly position: number;
  readonly drafts: readonly number[];
  /** The row before the drafts, then one for each draft. */
  readonly rows: readonly Float32Array[];
}

export class Samplers {
  private readonly samplers = new Map<number, Sampler>();
  private tokenizer: Tokenizer | undefined;
  private grammars: Grammars | undefined;

  async open(sequence: number, order: SamplerOrder): Promise<void> {
    const { settings, ids, promptLength } = order;
    const sampler = new Sampler(settings, promptLength, await this.partsFor(order));
    this.samplers.set(sequence, sampler);
    if (!ids.slice(promptLength).every((id) => sampler.accept(id)))
      throw new UserError('the tokens that were written already do not fit the request’s grammar');
  }

  of(sequence: number): Sampler {
    const sampler = this.samplers.get(sequence);
    if (!sampler) throw new Error(`sequence ${sequence} has no sampler`);
    return sampler;
  }

  /** The sequence's next tokens. An empty list means that its logits were not finite. */
  sample({ sequence, position, drafts, rows }: SequenceLogits): SampledToken[] {
    const sampler = this.of(sequence);
    if (position >= sampler.position) return sampler.verify(rows, drafts);
    // The pass ended inside the prompt, so the token is not used. It only shows that the logits are sound.
    const token = choose(rows[0], GREEDY, position);
    return token ? [token] : [];
  }

  close(sequence: number): void {
    this.samplers.get(sequence)?.close();
    this.samplers.delete(sequence);
  }

  private async partsFor({ settings, ids, promptLength, modelRoot }: SamplerOrder): Promise<SamplerParts> {
    const { grammar, thinkingBudget } = settings;
    const penalties = Penalties.of(settings, ids.slice(0, promptLength));
    if (grammar === undefined && thinkingBudget === undefined) return { penalties };
    const tokenizer = (this.tokenizer ??= (await import('../../model/tokenizer.js')).Tokenizer.open(modelRoot));
    const budget = thinkingBudget === undefined ? undefined : new ThinkingBudget(thinkingBudget, tokenizer);
    if (grammar === undefined) return { penalties, budget };
    this.grammars ??= new (await import('../../model/grammar/index.js')).Grammars(tokenizer);
    return { penalties, budget, matcher: await this.grammars.matcher(grammar) };
  }
}

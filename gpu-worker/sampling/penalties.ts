// Shifts a row of logits by the request's `logitBias`, and against the tokens that a sequence has used already.

export interface PenaltySettings {
  /** Subtracted once from each token that has been generated. */
  readonly presencePenalty?: number;
  /** Subtracted for each time that a token has been generated. */
  readonly frequencyPenalty?: number;
  /** Divides the positive logit, and multiplies the negative one, of each token in the prompt or the answer. */
  readonly repetitionPenalty?: number;
  readonly logitBias?: Readonly<Record<number, number>>;
}

/** An extreme repetition penalty must not overflow float32: minus infinity means that a grammar forbids the token. */
const MAX_LOGIT = 1e30;

export class Penalties {
  private readonly bias: readonly (readonly [id: number, bias: number])[];
  private readonly inPrompt: ReadonlySet<number>;
  private readonly timesGenerated = new Map<number, number>();

  private constructor(
    private readonly settings: PenaltySettings,
    promptIds: readonly number[],
  ) {
    this.bias = Object.entries(settings.logitBias ?? {}).map(([id, bias]) => [Number(id), bias]);
    this.inPrompt = new Set((settings.repetitionPenalty ?? 1) === 1 ? [] : promptIds);
  }

  /** Undefined if the settings would leave every logit as it is. */
  static of(settings: PenaltySettings, promptIds: readonly number[]): Penalties | undefined {
    const { presencePenalty = 0, frequencyPenalty = 0, repetitionPenalty = 1, logitBias = {} } = settings;
    const isNeutral = presencePenalty === 0 && frequencyPenalty === 0 && repetitionPenalty === 1;
    return isNeutral && Object.keys(logitBias).length === 0 ? undefined : new Penalties(settings, promptIds);
  }

  /** Counts a generated token, or with a `change` of -1 takes it back. */
  count(id: number, change: 1 | -1): void {
    const times = (this.timesGenerated.get(id) ?? 0) + change;
    if (times > 0) this.timesGenerated.set(id, times);
    else this.timesGenerated.delete(id);
  }

  /** Changes `logits` in place. */
  apply(logits: Float32Array): void {
    const { presencePenalty = 0, frequencyPenalty = 0, repetitionPenalty = 1 } = this.settings;
    const penalizeRepeat = (id: number): void => {
      const penalized = logits[id] > 0 ? logits[id] / repetitionPenalty : logits[id] * repetitionPenalty;
      logits[id] = Math.max(-MAX_LOGIT, Math.min(MAX_LOGIT, penalized));
    };
    for (const [id, bias] of this.bias) logits[id] += bias;
    for (const id of this.inPrompt) penalizeRepeat(id);
    for (const [id, times] of this.timesGenerated) {
      if (!this.inPrompt.has(id)) penalizeRepeat(id);
      logits[id] -= presencePenalty + times * frequencyPenalty;
    }
  }
}

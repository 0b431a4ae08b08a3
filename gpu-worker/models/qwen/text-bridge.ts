// Drafts for K3 from Qwen. No id crosses between the vocabularies: K3's history goes over as text, and text comes back.
import type { Tokenizer } from '../../../model/tokenizer.js';
import { NO_PROPOSAL, type Proposal, type ProposalLimits } from '../drafters/proposal.js';
import { QWEN_WINDOW } from './config.js';
import type { QwenTokenizer } from './tokenizer.js';
import type { QwenToken } from './model.js';

/** The start of a window moves in steps this long, since each move refills Qwen's cache. */
const WINDOW_STEP = 512;
/** Leaves Qwen's window room for the continuation. */
const MAX_PROMPT = QWEN_WINDOW - 256;
const MAX_HISTORY = 2 * WINDOW_STEP;
/** K3's tokens that are encoded again with the continuation, since a split depends on what comes before it. */
const JUNCTION_TOKENS = 8;

const latest = (ids: readonly number[], most: number): number[] =>
  ids.slice(Math.max(0, Math.ceil((ids.length - most) / WINDOW_STEP)) * WINDOW_STEP);

/** The part of K3's history that the bridge reads. */
export const bridgedHistory = (history: readonly number[]): number[] => latest(history, MAX_HISTORY);

/** Qwen's text, with each token's log-probability at the token's first byte. */
interface Guess {
  readonly bytes: number[];
  readonly logprobs: number[];
  /** Whether Qwen itself ended the text, so that its last word is whole. */
  isFinished: boolean;
}

/** Decodes `bytes`, leaving out a last character that is cut short. */
const wholeCharacters = (bytes: Uint8Array): string =>
  new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes, { stream: true });

export class TextBridge {
  constructor(
    private readonly k3: Tokenizer,
    private readonly qwen: QwenTokenizer,
  ) {}

  propose(
    history: readonly number[],
    limits: ProposalLimits,
    continuation: (prompt: number[]) => Iterable<QwenToken>,
  ): Proposal {
    const text = this.k3.decode(history);
    // A round that starts inside a character is skipped.
    if (text === '' || text.endsWith('\ufffd')) return NO_PROPOSAL;
    const junction = this.k3.decode(history.slice(-JUNCTION_TOKENS));
    const guess: Guess = { bytes: [], logprobs: [], isFinished: false };
    let [tokens, chance] = [0, 1];
    for (const { id, logprob } of continuation(latest(this.qwen.encode(text), MAX_PROMPT))) {
      const bytes = this.qwen.tokenBytes(id);
      guess.isFinished = bytes === undefined;
      if (!bytes) break;
      guess.logprobs.push(...Array.from(bytes, (_, at) => (at === 0 ? logprob : 0)));
      guess.bytes.push(...bytes);
      chance *= Math.exp(logprob);
      if (chance < limits.leastChance || ++tokens >= 3 * limits.drafts + 8) break;
      if (tokens > limits.drafts && this.draftsOf(junction, guess).length >= limits.drafts) break;
    }
    return this.rate(this.draftsOf(junction, guess).slice(0, limits.drafts), guess);
  }

  /** Any ids are safe, since K3 verifies them. These are the ones that K3 would most likely write. */
  private draftsOf(junction: string, guess: Guess): number[] {
    const text = wholeCharacters(Uint8Array.from(guess.bytes));
    const joined = this.k3.encode(junction + text, true);
    let [first, bytesLeft] = [0, Buffer.byteLength(junction)];
    while (bytesLeft > 0) bytesLeft -= this.k3.tokenBytes(joined[first++]).length;
    const ids = bytesLeft === 0 ? joined.slice(first) : this.k3.encode(text, true);
    return guess.isFinished ? ids : ids.slice(0, -1);
  }

  /** A draft is as likely as the tokens of Qwen's that begin within it. */
  private rate(ids: readonly number[], { logprobs }: Guess): Proposal {
    let end = 0;
    const confidences = ids.map((id) => {
      const within = logprobs.slice(end, (end += this.k3.tokenBytes(id).length));
      return Math.exp(within.reduce((total, logprob) => total + logprob, 0));
    });
    return { ids, confidences };
  }
}

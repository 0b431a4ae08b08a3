// The drafters' side of the GPU worker. Their code loads only when one of them is used.
import type { Tokenizer } from '../../../model/tokenizer.js';
import type { K3Model } from '../k3/model.js';
import type { WeightLoader } from '../../weights/loader.js';
import type { DrafterCheckpoint, DSparkCheckpoint, QwenCheckpoint } from './checkpoint.js';
import type { Proposal, ProposalLimits } from './proposal.js';

export interface ProposalOrder extends ProposalLimits {
  readonly sequence: number;
  /** Which of the drafter's caches to use. Each decoding sequence has its own, numbered from 0. */
  readonly cacheIndex: number;
  /** As much of the sequence's end as the drafter reads. The last id is the anchor. */
  readonly history: readonly number[];
}

export interface DraftHost {
  /** Where K3's tokenizer is. */
  readonly modelRoot: string;
  readonly sequences: number;
}

type Propose = (order: ProposalOrder) => Proposal;

const WARM_UP_TEXT = 'Once upon a time, there was a';

/** For a device other than the first, which runs no drafter. */
export class TapService {
  constructor(
    private readonly model: K3Model,
    private readonly loader: WeightLoader,
  ) {}

  /** Lets DSpark read those of this device's layers that it taps. */
  async load(checkpoint: DSparkCheckpoint): Promise<void> {
    const { backend, weights } = this.model;
    if (!checkpoint.config.target_layer_ids.some((layer) => weights.share.layers.includes(layer))) return;
    const { DSparkTaps } = await import('../dspark/taps.js');
    this.model.observer = await DSparkTaps.load(backend, this.loader, checkpoint);
  }
}

export class DrafterService {
  private readonly drafters: Propose[] = [];
  private tokenizer: Tokenizer | undefined;

  constructor(
    private readonly model: K3Model,
    private readonly loader: WeightLoader,
  ) {}

  /** Returns the number to give `propose`. Call before the first sequence opens. */
  async load(checkpoint: DrafterCheckpoint, host: DraftHost): Promise<number> {
    const drafter = checkpoint.kind === 'dspark' ? this.loadDSpark(checkpoint) : this.loadQwen(checkpoint, host);
    return this.drafters.push(await drafter) - 1;
  }

  propose(drafter: number, order: ProposalOrder): Proposal {
    return this.drafters[drafter](order);
  }

  private async loadDSpark(checkpoint: DSparkCheckpoint): Promise<Propose> {
    const { DSpark } = await import('../dspark/model.js');
    const dspark = await DSpark.load(this.model, this.loader, checkpoint);
    this.model.drafter = dspark;
    this.model.observer = dspark.taps;
    return ({ sequence, history, ...limits }) =>
      dspark.propose(this.model.sequence(sequence), history[history.length - 1], limits);
  }

  private async loadQwen(checkpoint: QwenCheckpoint, { modelRoot, sequences }: DraftHost): Promise<Propose> {
    const [{ Tokenizer }, { openQwenTokenizer }, { Qwen }, { TextBridge }] = await Promise.all([
      import('../../../model/tokenizer.js'),
      import('../qwen/tokenizer.js'),
      import('../qwen/model.js'),
      import('../qwen/text-bridge.js'),
    ]);
    this.tokenizer ??= Tokenizer.open(modelRoot);
    const bridge = new TextBridge(this.tokenizer, await openQwenTokenizer(checkpoint.folder));
    const qwen = await Qwen.load(this.model.backend, this.loader, checkpoint);
    // A cache outlives the sequence that used it, so a conversation's next turn finds it filled.
    const caches = Array.from({ length: sequences }, () => qwen.newCache());
    const propose: Propose = ({ cacheIndex, history, ...limits }) =>
      bridge.propose(history, limits, (prompt) => qwen.continuation(caches[cacheIndex], prompt));
    // The first proposal builds both tokenizers' tables and runs cold code, which no answer should wait for.
    propose({
      sequence: 0,
      cacheIndex: 0,
      history: this.tokenizer.encode(WARM_UP_TEXT, false),
      drafts: 8,
      leastChance: 0,
    });
    return propose;
  }
}

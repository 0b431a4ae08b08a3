// The engine's view of drafting, and the controller's view of a drafter.
import type { Remote } from '../../gpu-worker/channel.js';
import type { Proposal, ProposalLimits } from '../../gpu-worker/models/drafters/proposal.js';
import type { DrafterService } from '../../gpu-worker/models/drafters/service.js';
import type { DraftNeeds } from '../memory/plan.js';

/** A sequence that is decoding. Its last id is the anchor: chosen, not yet consumed. */
export interface DraftTarget {
  readonly id: number;
  readonly ids: readonly number[];
  readonly rule: { readonly temperature: number };
  readonly request?: { readonly predictedIds?: readonly number[] };
}

/** The next pass as it would be with no drafts. */
export interface PlainPass {
  /** One for each decoding sequence, and the prompts' rows. */
  readonly rows: number;
  /** How many sequences are decoding. */
  readonly sequences: number;
}

/** A pass in which some sequence was decoding. */
export interface PassCost {
  readonly rows: number;
  /** Its rows that were not drafts. */
  readonly plainRows: number;
  /** Including the commit of accepted rows, but not the proposing. */
  readonly seconds: number;
}

export interface Drafting {
  /** At most `limit` ids within the vocabulary, to be verified in the next pass. Never rejects. By default `pass` has one row. */
  propose(target: DraftTarget, limit: number, pass?: PlainPass): Promise<readonly number[]>;
  /** Called after each decoding pass; `target.ids` now ends with the tokens that it yielded. */
  report(target: DraftTarget, proposed: number, accepted: number): void;
  reportCost(cost: PassCost): void;
  forget(target: DraftTarget): void;
}

/** The drafters that were found, before any is loaded. */
export interface DraftSetup {
  readonly needs: DraftNeeds;
  /** Whether a drafter may propose more than `needs.maxWidth`, in memory that is borrowed for that pass. */
  readonly widens?: boolean;
  /** The same without the drafter that takes most memory, after a warning that it does not fit. */
  withLess(): DraftSetup;
  /** Runs once K3 is loaded and before any sequence opens; again if the device had to be reopened. */
  start(drafters: Remote<DrafterService>): Promise<Drafting | undefined>;
}

export interface Drafter {
  /** What warnings call it. */
  readonly name: string;
  /** Whether proposing is slow enough to be charged to a time budget. */
  readonly isCostly: boolean;
  /** Whether it may go past the usual width while it keeps being right. */
  readonly widens?: boolean;
  /** Below 1 when its confidence is not an estimate of K3 agreeing. */
  readonly firstTrust?: number;
  /** `cacheIndex` numbers the decoding sequences from 0, and stays the same for a sequence. */
  propose(target: DraftTarget, cacheIndex: number, limits: ProposalLimits): Proposal | Promise<Proposal>;
}

export const KIND_NAMES = { dspark: 'DSpark', qwen: 'Qwen3' } as const;

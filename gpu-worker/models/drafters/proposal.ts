// What a drafter is asked for, and what it answers.
/** A drafter's guess at the tokens after the anchor, which is the last token that K3 has chosen. */
export interface Proposal {
  readonly ids: readonly number[];
  /** For each id, the drafter's own estimate that it is right if those before it are. */
  readonly confidences: readonly number[];
}

export interface ProposalLimits {
  readonly drafts: number;
  /** A drafter may stop once the chance that all its drafts hold is below this. */
  readonly leastChance: number;
}

export const NO_PROPOSAL: Proposal = { ids: [], confidences: [] };

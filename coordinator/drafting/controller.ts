// Picks each round's drafter and number of drafts, none included, to get the most tokens per second.
//
// A pass reads the union of its rows' experts, so a draft is worth verifying only if it is likely enough.
// Proposals are scored against what K3 goes on to write, verified or not, so a pause ends when the text gets easier.
import type { Proposal } from '../../gpu-worker/models/drafters/proposal.js';
import { messageOf } from '../../support/errors.js';
import { Calibration } from './calibration.js';
import { CostCurve, type RoundCost } from './cost-curve.js';
import { RecentForm } from './recent-form.js';
import { DraftTimeBudget } from './time-budget.js';
import type { Drafter, Drafting, DraftTarget, PassCost, PlainPass } from './types.js';

/** No row is cheap enough to be worth verifying a less likely draft. */
const LEAST_CHANCE = 0.1;
/** The share of the time that drafting models may spend while none of them is saving any. */
const PROBING_SHARE = 0.01;
/**
 * The limits on a round until its drafter has been right on this stretch of text. The cost is in plain passes. The drafts
 * are limited too, since the cost curve may have been learnt on a text whose rows shared more experts.
 */
const MAX_UNPROVEN = { cost: 4, drafts: 7 };

export interface ControllerOptions {
  readonly maxWidth: number;
  /** Verify `maxWidth` drafts whenever there are that many, whatever they cost. */
  readonly isForced: boolean;
  readonly onWarning: (message: string) => void;
  /** The time in seconds. */
  readonly clock: () => number;
}

/** A drafter, with what has been learnt of its cost and its accuracy. */
interface DrafterRecord {
  readonly drafter: Drafter;
  readonly timeBudget: DraftTimeBudget;
  readonly calibrations: Readonly<Record<'greedy' | 'sampled', Calibration>>;
}

/** A proposal for the positions from `start` on, of which `scored` have been compared with K3's tokens. */
interface DraftProposal extends Proposal {
  readonly record: DrafterRecord;
  readonly calibration: Calibration;
  readonly form: RecentForm;
  readonly start: number;
  scored: number;
}

interface SequenceRecord {
  readonly cacheIndex: number;
  readonly forms: Map<Drafter, RecentForm>;
  proposals: DraftProposal[];
  /** How wide a drafter that `widens` may go: twice the last round if all of that held, and otherwise what did. */
  reach: number;
}

/** How many of a proposal's drafts to verify, and what that promises. */
interface Offer {
  readonly width: number;
  /** The tokens that the pass is expected to yield. */
  readonly tokens: number;
  readonly speedup: number;
}

const ONE_ROW: PlainPass = { rows: 1, sequences: 1 };
const NO_OFFER: Offer = { width: 0, tokens: 1, speedup: 1 };

function bestOffer({ confidences, calibration, form }: DraftProposal, costs: readonly RoundCost[]): Offer {
  let best = NO_OFFER;
  let [chance, tokens] = [form.trust, 1];
  for (const [index, confidence] of confidences.entries()) {
    const { expected, optimistic } = costs[index + 1];
    if (!form.isProven && (expected > MAX_UNPROVEN.cost || index >= MAX_UNPROVEN.drafts)) break;
    tokens += chance *= calibration.chance(confidence);
    const speedup = tokens / optimistic;
    if (speedup > best.speedup) best = { width: index + 1, tokens, speedup };
  }
  return best;
}

/** Compares the drafts with what K3 went on to write. Returns whether any are still to be compared. */
function score(proposal: DraftProposal, history: readonly number[]): boolean {
  for (; proposal.scored < proposal.ids.length; proposal.scored++) {
    if (proposal.start + proposal.scored >= history.length) return true;
    const wasRight = proposal.ids[proposal.scored] === history[proposal.start + proposal.scored];
    const confidence = proposal.confidences[proposal.scored];
    proposal.form.record(proposal.calibration.chance(confidence), wasRight, proposal.scored === 0);
    proposal.calibration.record(confidence, wasRight);
    if (!wasRight) break;
  }
  return false;
}

export class DraftController implements Drafting {
  private records: DrafterRecord[];
  private readonly sequences = new Map<number, SequenceRecord>();
  /** By the size of the plain pass, two curves to each doubling: a batch's size changes with almost every pass. */
  private readonly curves = new Map<number, CostCurve>();

  constructor(
    drafters: readonly Drafter[],
    private readonly options: ControllerOptions,
  ) {
    this.records = drafters.map((drafter) => ({
      drafter,
      timeBudget: new DraftTimeBudget(),
      calibrations: { greedy: new Calibration(drafter.firstTrust), sampled: new Calibration(drafter.firstTrust) },
    }));
  }

  async propose(target: DraftTarget, limit: number, pass = ONE_ROW): Promise<readonly number[]> {
    const curve = this.curveFor(pass.rows);
    const proposals = await this.collectProposals(target, limit, curve);
    if (proposals.length === 0) return [];
    const widest = Math.max(...proposals.map(({ ids }) => ids.length));
    // Every decoding sequence is taken to add as many drafts as this one.
    const costs = this.options.isForced
      ? new Array<RoundCost>(widest + 1).fill({ expected: 1, optimistic: 1 })
      : curve.costs(widest, pass.sequences / pass.rows);
    const offers = proposals
      .map((proposal) => ({ proposal, ...bestOffer(proposal, costs) }))
      .sort((a, b) => b.speedup - a.speedup);
    const [{ proposal, width, tokens, speedup }] = offers;
    // A drafter earns only what it saves beyond the next best, so a model that merely repeats the lookup is rested.
    proposal.record.timeBudget.earn((tokens * (1 / (offers.at(1) ?? NO_OFFER).speedup - 1 / speedup)) / pass.sequences);
    return this.options.isForced ? proposal.ids : proposal.ids.slice(0, width);
  }

  report({ id, ids }: DraftTarget, proposed = 0, accepted = 0): void {
    const sequence = this.sequences.get(id);
    if (!sequence) return;
    sequence.proposals = sequence.proposals.filter((proposal) => score(proposal, ids));
    sequence.reach = accepted === proposed ? 2 * accepted + 1 : accepted;
  }

  reportCost({ rows, plainRows, seconds }: PassCost): void {
    const curve = this.curveFor(plainRows);
    curve.record(rows / plainRows, seconds);
    const costly = this.records.filter(({ drafter }) => drafter.isCostly);
    for (const { timeBudget } of costly)
      timeBudget.earn((PROBING_SHARE * seconds) / curve.plainSeconds / costly.length);
  }

  forget({ id }: DraftTarget): void {
    this.sequences.delete(id);
  }

  private async collectProposals(target: DraftTarget, limit: number, curve: CostCurve): Promise<DraftProposal[]> {
    const { isForced, maxWidth, clock, onWarning } = this.options;
    const sequence = this.sequenceOf(target);
    const proposals: DraftProposal[] = [];
    for (const record of this.records.filter(({ timeBudget }) => isForced || timeBudget.hasTimeLeft)) {
      const { drafter, timeBudget, calibrations } = record;
      const drafts = Math.min(limit, Math.max(maxWidth, drafter.widens && !isForced ? sequence.reach : 0));
      const startedAt = clock();
      try {
        const proposal = await drafter.propose(target, sequence.cacheIndex, {
          drafts,
          leastChance: isForced ? 0 : LEAST_CHANCE,
        });
        const calibration = calibrations[target.rule.temperature > 0 ? 'sampled' : 'greedy'];
        const form = sequence.forms.get(drafter) ?? new RecentForm();
        sequence.forms.set(drafter, form);
        if (proposal.ids.length > 0)
          proposals.push({ ...proposal, record, calibration, form, start: target.ids.length, scored: 0 });
      } catch (error) {
        onWarning(`${drafter.name} failed (${messageOf(error)}); going on without it`);
        this.records = this.records.filter((other) => other !== record);
      }
      if (drafter.isCostly) timeBudget.pay((clock() - startedAt) / curve.plainSeconds);
    }
    // Each drafter has one proposal being scored at a time: overlapping ones would count the same luck many times.
    sequence.proposals.push(
      ...proposals.filter((proposal) => !sequence.proposals.some(({ record }) => record === proposal.record)),
    );
    return proposals;
  }

  private sequenceOf({ id }: DraftTarget): SequenceRecord {
    const known = this.sequences.get(id);
    if (known) return known;
    const taken = new Set([...this.sequences.values()].map(({ cacheIndex }) => cacheIndex));
    let cacheIndex = 0;
    while (taken.has(cacheIndex)) cacheIndex++;
    const sequence: SequenceRecord = { cacheIndex, forms: new Map(), proposals: [], reach: 0 };
    this.sequences.set(id, sequence);
    return sequence;
  }

  private curveFor(plainRows: number): CostCurve {
    const size = Math.round(2 * Math.log2(plainRows));
    const curve = this.curves.get(size) ?? new CostCurve(plainRows);
    this.curves.set(size, curve);
    return curve;
  }
}

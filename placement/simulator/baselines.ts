// The layouts that simpler engines use, to compare with. Both keep experts whole.
import { BLOCKS_PER_EXPERT, type ExpertGeometry } from '../../model/expert-geometry.js';
import { ALL_BLOCKS } from '../planner/block-set.js';
import { expertCount, layoutFrom, rankExperts, type Layout } from '../planner/plan.js';
import { capacityInBlocks } from '../planner/planner.js';

/** One home per expert, whatever the drives' rates and sizes. */
export const roundRobinLayout = (geometry: ExpertGeometry, drives: number): Layout => ({
  patterns: Array.from({ length: drives }, (_, home) =>
    Array.from({ length: drives }, (_, drive) => (drive === home ? ALL_BLOCKS : 0n)),
  ),
  patternOf: new Uint32Array(expertCount(geometry)).map((_, index) => index % drives),
});

/** The largest drives give every expert a home, and all other room holds copies of the busiest ones. */
export function rankedReplicaLayout(
  geometry: ExpertGeometry,
  capacities: readonly number[],
  usage?: Float64Array,
): Layout {
  const experts = expertCount(geometry);
  const ranking = rankExperts(geometry, usage);
  const room = capacities.map((bytes) => Math.floor(capacityInBlocks(geometry, bytes) / BLOCKS_PER_EXPERT));
  const holders = new Uint32Array(experts);
  const give = (drive: number, expert: number): void => {
    holders[expert] |= 1 << drive;
    room[drive] -= 1;
  };
  const largestFirst = [...room.keys()].sort((a, b) => room[b] - room[a]);
  for (const expert of ranking.toReversed())
    give(largestFirst.find((drive) => room[drive] > 0) ?? largestFirst[0], expert);
  for (const drive of largestFirst) {
    for (const expert of ranking) if (room[drive] > 0 && !((holders[expert] >> drive) & 1)) give(drive, expert);
  }
  return layoutFrom(experts, (expert) => room.map((_, drive) => ((holders[expert] >> drive) & 1 ? ALL_BLOCKS : 0n)));
}

// A plan: the drives, and the blocks of every expert that each is to hold.
import { expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';
import { countOf, type BlockSet } from './block-set.js';

/** Which blocks each drive holds. Experts are split in few distinct ways, so each way is stored once, as a pattern. */
export interface Layout {
  /** Each pattern has one set of blocks per drive. */
  readonly patterns: readonly (readonly BlockSet[])[];
  /** Each expert's pattern, by `expertIndex`. */
  readonly patternOf: Uint32Array;
}

export interface PlanDrive {
  /** The id is also written into the drive's store, so the drive is found even when mount points swap. */
  readonly id: string;
  readonly location: string;
  /** A `copy` (shards, a folder of .bin files, a URL) is used as it is, and never written. */
  readonly kind: 'store' | 'copy';
  /** Bytes a second while all the drives are read. */
  readonly rate: number;
  readonly limit?: number;
  /** Bytes; 0 for a copy. */
  readonly capacity: number;
  /** Set if its store existed when the plan was made. If that store cannot be found, the drive may be unmounted. */
  readonly hadStore?: true;
}

export interface Plan extends Layout {
  readonly modelRoot: string;
  readonly geometry: ExpertGeometry;
  readonly drives: readonly PlanDrive[];
  /** How many drives may be lost with every block still held. */
  readonly survive: number;
  /** Whether scale blocks are recoded as they are written. */
  readonly scale4: boolean;
  /** Whether the stores are packed. It excludes `scale4`. */
  readonly packExperts?: boolean;
  /** Reads by `expertIndex`, if any were given. */
  readonly usage?: Float64Array;
}

export const expertCount = ({ layers, expertsPerLayer }: ExpertGeometry): number => layers * expertsPerLayer;

export const modelBytes = (geometry: ExpertGeometry): number => expertCount(geometry) * geometry.expertBytes;

export const routedLayers = ({ firstLayer, layers }: ExpertGeometry): number[] =>
  Array.from({ length: layers }, (_, at) => firstLayer + at);

export function* everyExpert(geometry: ExpertGeometry): Generator<[layer: number, expert: number]> {
  for (const layer of routedLayers(geometry)) {
    for (let expert = 0; expert < geometry.expertsPerLayer; expert += 1) yield [layer, expert];
  }
}

/** Expert indexes, busiest first. Ties alternate between layers, so that any prefix has as many of each layer. */
export function rankExperts(geometry: ExpertGeometry, usage?: Float64Array): number[] {
  const { layers, expertsPerLayer } = geometry;
  const indexAt = (at: number): number => (at % layers) * expertsPerLayer + Math.floor(at / layers);
  const ranking = Array.from({ length: expertCount(geometry) }, (_, at) => indexAt(at));
  return usage ? ranking.sort((a, b) => usage[b] - usage[a]) : ranking;
}

export const effectiveRate = ({ rate, limit }: Pick<PlanDrive, 'rate' | 'limit'>): number =>
  Math.min(rate, limit ?? Infinity);

export const plannedBlocks = (
  plan: Layout & Pick<Plan, 'geometry'>,
  drive: number,
  layer: number,
  expert: number,
): BlockSet => plan.patterns[plan.patternOf[expertIndex(plan.geometry, layer, expert)]][drive];

/** For each drive, the sum of `amountOf` over its slices of all experts. */
export function totalByDrive(
  { patterns, patternOf }: Layout,
  amountOf: (blocks: BlockSet, drive: number) => number,
): number[] {
  const uses = new Array<number>(patterns.length).fill(0);
  for (const pattern of patternOf) uses[pattern] += 1;
  return patterns[0].map((_, drive) =>
    patterns.reduce((total, sets, at) => total + uses[at] * amountOf(sets[drive], drive), 0),
  );
}

/** For each drive, the blocks it holds of all experts together. */
export const heldBlocks = (layout: Layout): number[] => totalByDrive(layout, countOf);

export function layoutFrom(experts: number, setsOf: (index: number) => readonly BlockSet[]): Layout {
  const patterns: (readonly BlockSet[])[] = [];
  const known = new Map<string, number>();
  const patternOf = new Uint32Array(experts).map((_, index) => {
    const sets = setsOf(index);
    const key = sets.join();
    const pattern = known.get(key) ?? patterns.push(sets) - 1;
    known.set(key, pattern);
    return pattern;
  });
  return { patterns, patternOf };
}

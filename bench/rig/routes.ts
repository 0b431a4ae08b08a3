// Routes to stand in for those of random weights: recorded, synthetic or uniform.
import type { ReplayedRoutes } from '../../coordinator/layer-schedule.js';
import { UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { randomNumbers } from '../../placement/simulator/workload.js';
import { readTrace } from '../../placement/planner/usage-trace.js';
import type { Guesser } from './guesses.js';

/** Per routed layer, per row, the chosen experts. */
export type RouteRows = readonly (readonly (readonly number[])[])[];

export interface RecordedRoutes {
  readonly layers: RouteRows;
  /** The rows of the first pass. */
  readonly promptRows: number;
}

/**
 * Popularity is log-normal with this `spread`. A pick repeats each one of the last row and of the row before with the
 * chances in `repeats`. Of the other picks a share of `older` repeats one from further back, half of those from within
 * `halfLife` more rows. Fitted to the full model's LRU hit rates over 320 tokens, and to the overlap of its rows.
 */
const FITTED = { spread: 1.3, repeats: [0.31, 0.12], older: 0.18, halfLife: 4.3 };
/** The cache and the prefetcher were tuned on another seed. */
const PUBLISHED_SEED = 20_261;

/** `geometry` is the recording's; a shallower rig uses its first layers. */
export function recordedRoutes(path: string, geometry: ExpertGeometry): RecordedRoutes {
  const lines = readTrace(path, geometry);
  const layers = Array.from({ length: geometry.layers }, (_, index) =>
    lines.filter(({ layer }) => layer === geometry.firstLayer + index),
  );
  const rows = layers.map((ofLayer) => ofLayer.flatMap((line) => line.rows));
  const promptRows = layers[0].filter(({ step }) => step === lines[0].step).flatMap((line) => line.rows).length;
  if (rows.some(({ length }) => length !== rows[0].length) || promptRows === rows[0].length) {
    throw new UserError(`${path} cannot be replayed: it needs every layer of a prompt and of at least one more step`);
  }
  return { layers: rows, promptRows };
}

function drawRows(
  { expertsPerLayer, perToken }: ExpertGeometry,
  count: number,
  random: () => number,
  { spread, repeats, older, halfLife }: typeof FITTED,
): number[][] {
  const normal = (): number => Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random());
  // Drawing from a table in which each expert stands in proportion to its popularity.
  const table = Array.from({ length: expertsPerLayer }, (_, expert) =>
    Array<number>(Math.ceil(16 * Math.exp(spread * normal()))).fill(expert),
  ).flat();
  const rows: number[][] = [];
  while (rows.length < count) {
    const chosen = new Set<number>();
    for (const [back, chance] of repeats.entries()) {
      for (const expert of rows.at(-1 - back) ?? [])
        if (random() < chance && chosen.size < perToken) chosen.add(expert);
    }
    while (chosen.size < perToken) {
      const back = random() < older ? 1 + repeats.length + Math.floor(-halfLife * Math.log2(random())) : Infinity;
      const from = rows.at(-back) ?? table;
      chosen.add(from[Math.floor(random() * from.length)]);
    }
    rows.push([...chosen]);
  }
  return rows;
}

function drawLayers(geometry: ExpertGeometry, rows: number, model: typeof FITTED, seed: number): RouteRows {
  const random = randomNumbers(seed);
  return Array.from({ length: geometry.layers }, () => drawRows(geometry, rows, random, model));
}

export const fittedRoutes = (geometry: ExpertGeometry, rows: number, seed = PUBLISHED_SEED): RouteRows =>
  drawLayers(geometry, rows, FITTED, seed);

/** The worst case for a prompt: it needs nearly every expert. */
export const uniformRoutes = (geometry: ExpertGeometry, rows: number): RouteRows =>
  drawLayers(geometry, rows, { spread: 0, repeats: [], older: 0, halfLife: 0 }, 1);

/**
 * Overwrites each pass's routes with the next rows, going round at the end. The real look-ahead cannot foretell those, so
 * without a `guesser` it gains nothing.
 */
export function replay(
  layers: RouteRows,
  { firstLayer, perToken }: ExpertGeometry,
  guesser?: Guesser,
): (layer: number, routes: ReplayedRoutes) => void {
  const cursors = layers.map(() => 0);
  return (layer, routes) => {
    const index = layer - firstLayer;
    const [first, rows] = [cursors[index], routes.ids.length / perToken];
    for (let row = 0; row < rows; row++)
      routes.ids.set(layers[index][(first + row) % layers[index].length], row * perToken);
    cursors[index] += rows;
    const next = layers.at(index + 1);
    if (!guesser || !next) return;
    routes.simulatedGuess = () =>
      Int32Array.from(
        Array.from({ length: rows }, (_, row) => guesser(layer + 1, next, (first + row) % next.length)).flat(),
      );
  };
}

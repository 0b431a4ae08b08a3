// Routes to stand in for those of random weights: recorded, synthetic or uniform.
import type { Routes } from '../../gpu-worker/models/k3/pass.js';
import { UserError } from '../../support/errors.js';
import type { ExpertGeometry } from '../../model/expert-geometry.js';
import { randomNumbers } from '../../placement/simulator/workload.js';
import { readTrace } from '../../placement/planner/usage-trace.js';

/** Per routed layer, per row, the chosen experts. */
export type RouteRows = readonly (readonly (readonly number[])[])[];

export interface RecordedRoutes {
  readonly layers: RouteRows;
  /** The rows of the first pass. */
  readonly promptRows: number;
}

/**
 * Fitted to the full model: popularity is log-normal, so that a tenth of the experts get about 43% of the picks, and
 * a pick repeats one of the row 1, 2 or 3 back with these chances, so that neighbouring rows share about 34%.
 */
const FITTED = { spread: 1.1, repeats: [0.28, 0.08, 0.01] };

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
  { spread, repeats }: typeof FITTED,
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
    while (chosen.size < perToken) chosen.add(table[Math.floor(random() * table.length)]);
    rows.push([...chosen]);
  }
  return rows;
}

function drawLayers(geometry: ExpertGeometry, rows: number, model: typeof FITTED): RouteRows {
  const random = randomNumbers(1);
  return Array.from({ length: geometry.layers }, () => drawRows(geometry, rows, random, model));
}

export const fittedRoutes = (geometry: ExpertGeometry, rows: number): RouteRows => drawLayers(geometry, rows, FITTED);

/** The worst case for a prompt: it needs nearly every expert. */
export const uniformRoutes = (geometry: ExpertGeometry, rows: number): RouteRows =>
  drawLayers(geometry, rows, { spread: 0, repeats: [] });

/** Overwrites each pass's routes with the next rows, going round at the end. */
export function replay(
  layers: RouteRows,
  { firstLayer, perToken }: ExpertGeometry,
): (layer: number, routes: Routes) => void {
  const cursors = layers.map(() => 0);
  return (layer, { ids }) => {
    const index = layer - firstLayer;
    for (let at = 0; at < ids.length; at += perToken)
      ids.set(layers[index][cursors[index]++ % layers[index].length], at);
  };
}

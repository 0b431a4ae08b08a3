// What `placement plan` prints: each drive's part, and the speed that the simulator predicts.
import { formatBytes, formatRate, sum } from '../../support/units.js';
import { effectiveRate, heldBlocks, modelBytes, type Plan } from './plan.js';
import { atStoredSize, plannedBytes } from './stored-size.js';
import { summarize } from '../simulator/comparison.js';
import { simulateLayers } from '../simulator/simulator.js';
import { syntheticLayers } from '../simulator/workload.js';
import { percent, textTable, threeDigits } from '../../support/text-table.js';

/** Layers times drives, which is about what a simulation costs. */
const PREDICTION_EFFORT = 1600;
/** A model with few layers needs no more tokens than that effort buys for K3 on one drive. */
const MAX_PREDICTION_TOKENS = 18;

export function describePlan(plan: Plan): string {
  const { geometry, drives } = atStoredSize(plan);
  const rates = drives.map(effectiveRate);
  const count = Math.min(Math.ceil(PREDICTION_EFFORT / drives.length), MAX_PREDICTION_TOKENS * geometry.layers);
  const layers = syntheticLayers(geometry, count, plan.usage);
  const outcome = simulateLayers({ geometry, rates, layout: plan, layers });
  const predicted = summarize(outcome, geometry);
  const held = plannedBytes(plan);
  const table = textTable(
    ['Drive', 'Rate', 'Capacity', 'Holds', 'Share of reads'],
    drives.map(({ location, kind, capacity }, drive) => [
      location,
      formatRate(rates[drive]),
      kind === 'copy' ? 'existing copy' : formatBytes(capacity),
      formatBytes(held[drive]),
      percent(outcome.bytesByDrive[drive] / sum(outcome.bytesByDrive)),
    ]),
  );
  const copies = ((sum(heldBlocks(plan)) * geometry.blockBytes) / modelBytes(geometry)).toFixed(2);
  const packing = plan.packExperts ? `, packed to about ${formatBytes(modelBytes(geometry))}` : '';
  const survival = plan.survive > 0 ? ` Every byte is on ${plan.survive + 1} drives or more.` : '';
  return (
    `${table}\n\n${copies} copies of ${formatBytes(modelBytes(plan.geometry))} of experts${packing}.${survival}\n` +
    `Predicted barrier time: ${threeDigits(predicted.mean_ms)} ms a layer, ` +
    `${predicted.barrier_ratio.toFixed(3)} × the floor of ${threeDigits(predicted.floor_ms)} ms.\n` +
    `Predicted speed: ${threeDigits(predicted.tokens_per_second)} tokens/s from expert reads alone: the drives’ ceiling with no cache.\n`
  );
}

// Finds memory budgets so tight that a small model's spine is split among the tiers.
import { inProduct } from '../helpers/engine.js';

/**
 * Sweeps the budgets, and returns the smallest for each kind of plan. A kind is named by its tiers when idle, such as
 * "disk+ram". It ends in ", narrow" if a pass has under 200 rows, or else in ", evicts" if a full context evicts layers.
 */
export const tightBudgets = (options, processOptions = {}) =>
  inProduct(
    async ({ input, load }) => {
      const { Gpu } = await load('coordinator/gpu.js');
      const { setUpDevices } = await load('coordinator/device-setup.js');
      const { planMemory } = await load('coordinator/memory/plan.js');
      const { openModelSource } = await load('setup/open/model-source.js');

      async function sweepWith(options) {
        const source = await openModelSource(options, () => {});
        const gpu = new Gpu();
        const { device, spine, drafters } = await setUpDevices(
          () => gpu,
          source,
          options,
          () => {},
        ).finally(() => gpu.close());
        const { slotBytes } = source.experts;
        const { config } = source.checkpoint;
        const fixed = { config, spine, device, slotBytes, host: { resident: 0 }, drafts: drafters.needs };
        const sweep = (from) => Array.from({ length: 45 }, (_, step) => from + step * 0.0008);
        let budgets = sweep(0.05).flatMap((vramGb) =>
          sweep(1.2)
            .slice(0, 12)
            .map((ramGb) => ({ vramGb, ramGb })),
        );
        if (device.sharesHostMemory) budgets = sweep(0.35).map((ramGb) => ({ ramGb }));
        if (device.integrated) budgets = sweep(1.25).map((ramGb) => ({ ramGb }));
        const found = {};
        for (const budget of budgets) {
          try {
            const plan = planMemory({ ...fixed, options: { ...options, ...budget } });
            const evicts = String(plan.residency(plan.passRows, [plan.context]).tiers) !== String(plan.tiers);
            const suffix = plan.passRows < 200 ? ', narrow' : evicts ? ', evicts' : '';
            found[[...new Set(plan.tiers)].sort().join('+') + suffix] ??= { ...budget, packSpine: options.packSpine };
          } catch (error) {
            if (error.name !== 'UserError') throw error;
          }
        }
        return found;
      }
      return {
        raw: await sweepWith({ ...input, packSpine: 'off' }),
        packed: await sweepWith({ ...input, packSpine: 'on' }),
      };
    },
    options,
    processOptions,
  );

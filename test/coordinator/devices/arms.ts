// Answers the same requests with engines on several numbers of devices: stand-ins, or logical devices on CUDA.
import { hasCuda, inProduct } from '../../helpers/engine.js';
import { onStandIn } from '../../helpers/stand-in.js';

export const KINDS = hasCuda() ? ['stand-ins', 'CUDA'] : ['stand-ins'];

async function answerWithEach({ input: { name, common, arms, rounds, documents }, load, withEngine, collect }) {
  const { findDrafters } = await load('coordinator/drafting/index.js');
  const { planMemory } = await load('coordinator/memory/plan.js');
  const { scoreDocuments } = await load('coordinator/scoring/documents.js');
  const { openModelSource } = await load('setup/open/model-source.js');
  const { prototype } = (await load('coordinator/devices/hand-overs.js')).HandOvers;
  const { run } = prototype;
  prototype.run = function (...handOver) {
    this.chunkRows = 33; // So that a short prompt crosses in several parcels, of many rows and of few.
    return run.apply(this, handOver);
  };
  process.memoryUsage.rss = () => 0; // Or what earlier engines left in this process would shift the tight budgets.

  const FITS = {
    ram: ({ tiers, deviceOf }) =>
      tiers.includes('ram') && deviceOf.every((device, layer) => device !== deviceOf[layer + 1]),
    disk: (plan) => new Set(plan.deviceOf.filter((_, layer) => plan.tiers[layer] === 'disk')).size > 1,
    paged: (plan) => plan.residentSequences < plan.parallel - 1,
  };

  /** The smallest budgets whose plan is of that kind. One that streams changes device at every layer. */
  async function budgetsFor(fit, devices, options) {
    const source = await openModelSource(options, () => {});
    const [device, ...moreDevices] = Array(devices).fill({ freeBytes: 2e9, maxBufferBytes: 2e9 });
    const { slotBytes } = source.experts;
    const drafts = (await findDrafters(source, options, () => {})).needs;
    const input = { config: source.checkpoint.config, device, moreDevices, slotBytes, drafts, host: { resident: 0 } };
    function planWith(vramGb, ramGb) {
      try {
        return planMemory({ ...input, options: { ...options, vramGb, ramGb } });
      } catch (error) {
        if (error.name !== 'UserError') throw error;
      }
    }
    function least(from, isEnough) {
      for (let gb = from; gb < from + 0.03; gb += 0.0002) if (isEnough(gb)) return gb;
      throw new Error(`no budget gives a plan of the kind "${fit}" on ${devices} devices`);
    }
    const fits = (kind, plan) => plan !== undefined && FITS[kind](plan);
    const vramGb = least(0.05, (gb) => fits(fit === 'disk' ? 'ram' : fit, planWith(gb, 4)));
    const ramGb = fit === 'disk' ? least(0.7 + 0.5 * devices, (gb) => fits(fit, planWith(vramGb, gb))) : 4;
    return { vramGb, ramGb };
  }

  /** An image is given by its size alone. */
  const withPixels = ({ images, ...request }) => ({
    ...request,
    images: images?.map((image) => ({
      ...image,
      pixels: Uint8Array.from({ length: 3 * image.width * image.height }, (_, at) => 7 * at),
    })),
  });

  const results = {};
  for (const [armName, { devices = 1, fit, gpu = {}, ...arm }] of Object.entries(arms)) {
    if (name === 'cpu') process.env.STAND_IN_GPU = JSON.stringify(gpu);
    const options = { draft: 'off', packSpine: 'off', ...common, ...arm, device: Array(devices).fill(name).join() };
    if (fit) Object.assign(options, await budgetsFor(fit, devices, options));
    results[armName] = await withEngine(options, async (engine) => {
      const answers = [];
      for (const round of arm.rounds ?? rounds)
        answers.push(...(await Promise.all(round.map((request) => collect(engine.generate(withPixels(request)))))));
      const scores = documents && (await collect(scoreDocuments(engine, documents, { logprobs: 3 })));
      return { answers, scores, info: engine.info, ...engine.status() };
    });
  }
  return results;
}

/** As `inProduct`. The input also gets the `name` to give for each device. */
export const inProductOn = (kind, body, input) =>
  inProduct(body, { ...input, name: kind === 'CUDA' ? 'cuda:0' : 'cpu' }, kind === 'CUDA' ? {} : onStandIn());

/**
 * Each of `arms` is options on top of `common`, with the number of `devices`, the stand-ins' settings as `gpu`, and the
 * kind of tight memory plan to `fit`. Each answers the `rounds` of requests in turn, and then scores any `documents`.
 */
export const answerOn = (kind, input) => inProductOn(kind, answerWithEach, input);

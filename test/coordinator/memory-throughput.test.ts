// A plan for throughput at work: drafts with no journals, closing without copies, and a RAM cache that comes and goes.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { realConfigJson } from '../../bench/synth/config.js';
import { K3Model } from '../../gpu-worker/models/k3/model.js';
import { parseConfig } from '../../model/config.js';
import { inProduct, randomIds } from '../helpers/engine.js';
import { DSPARK_MINI } from '../helpers/model.js';
import { K3_MINI } from '../helpers/product.js';
import { onStandIn, openStandIn } from '../helpers/stand-in.js';
import { KINDS } from './devices/arms.js';

const [PARALLEL, DRAFTS] = [6, 3];

const requestsOf = (lengths) =>
  lengths.map((maxNew, at) => ({ promptIds: randomIds(3 + at, at + 1), maxNew, logprobs: 4, ignoreStop: true }));
/** A batch that drains to one long answer, and then one more, which takes the RAM back. */
const ROUNDS = [requestsOf([6, 6, 9, 6, 24, 7, 5]), requestsOf([4, 4, 4, 4, 4, 4])];

async function answerWithEach({ input: { common, arms, rounds, maxWidth }, load, collect }) {
  const { findDrafters } = await load('coordinator/drafting/index.js');
  const { startEngine } = await load('coordinator/engine.js');
  const { planMemory } = await load('coordinator/memory/plan.js');
  const { openModelSource } = await load('setup/open/model-source.js');
  process.memoryUsage.rss = () => 0; // Or what earlier engines left in this process would shift the tight budgets.
  const results = {};

  /** Drafts what the plain run wrote, but with a wrong token now and then, so that any number of rows is accepted. */
  function propose({ ids }, limit) {
    const at = rounds[0].findIndex(({ promptIds }) => promptIds[0] === ids[0]);
    const written = results.plain.answers[at].map(({ id }) => id).slice(ids.length - rounds[0][at].promptIds.length);
    const drafts = [...written, ...Array(limit).fill(0)].slice(0, limit);
    return drafts.map((id, row) => ((ids.length + row) % 5 === 0 ? id ^ 1 : id));
  }
  const knowing = {
    needs: { bytes: 0, drafterCacheWidths: [], maxWidth },
    start: async () => ({ propose, report() {}, reportCost() {}, forget() {} }),
  };

  /** The smallest budgets that page all but two sequences, and let the RAM cache grow by a few slabs. */
  function tightBudgets({ checkpoint: { config }, experts: { slotBytes } }, drafts, options) {
    const [device, ...moreDevices] = options.device.split(',').map(() => ({ freeBytes: 2e9, maxBufferBytes: 2e9 }));
    const input = { config, device, moreDevices, slotBytes, drafts, host: { resident: 0 } };
    function least(flag, others, isEnough) {
      let [low, high] = [0, 2];
      while (high - low > 1e-5) {
        const gb = (low + high) / 2;
        try {
          if (isEnough(planMemory({ ...input, options: { ...options, ...others, [flag]: gb } }))) high = gb;
          else low = gb;
        } catch (error) {
          if (error.name !== 'UserError') throw error;
          low = gb;
        }
      }
      return { ...others, [flag]: high };
    }
    const budgets = least('vramGb', { ramGb: 4 }, (plan) => plan.residentSequences >= 2);
    return least('ramGb', budgets, (plan) => plan.ramCacheSlots >= 8);
  }

  for (const [name, { knows, isTight, ...arm }] of Object.entries(arms)) {
    const options = { draft: 'off', ...common, ...arm, onWarning() {} };
    const source = await openModelSource(options, () => {});
    const drafters = knows ? knowing : await findDrafters(source, options, () => {});
    const budgets = isTight && tightBudgets(source, drafters.needs, options);
    const engine = await startEngine({ ...source, drafters }, { ...options, ...budgets });
    const passes = [];
    engine.events.on('layer', ({ rows }) => {
      const { counters, activeSequences, slots } = engine.status();
      passes[counters.passes - 1] = { rows, open: activeSequences, ...slots };
    });
    const answers = [];
    for (const round of rounds)
      answers.push(...(await Promise.all(round.map((request) => collect(engine.generate(request))))));
    results[name] = { answers, passes, memoryPlan: engine.info.memoryPlan, ...engine.status() };
    await engine.close();
  }
  return results;
}

test('a paged state is copied to the device only for a place that is still free at the next pass', () => {
  const backend = openStandIn();
  const weights = { share: { layers: [0] }, core() {} };
  const limits = { context: 64, residentSequences: 2, journalRows: 0, workspaceBytes: 1024 };
  const model = new K3Model(backend, parseConfig(realConfigJson({ layers: 4, experts: 16 })), weights, limits);
  const pagedOf = (ids) => ids.filter((id) => model.sequence(id).paged);
  for (const id of [0, 1, 2, 3, 4]) model.openSequence(id);
  for (const id of [0, 1]) model.closeSequence(id);
  model.openSequence(5);
  expect(pagedOf([2, 3, 4, 5])).toEqual([2, 3, 4]);
  model.closeSequence(4);
  model.fillResidentPlaces();
  expect(pagedOf([2, 3, 5])).toEqual([2]);
  backend.close();
});

describe.each(KINDS)('on %s', (kind) => {
  const device = kind === 'CUDA' ? 'cuda:0' : 'cpu';
  const common = { modelRoot: K3_MINI, device, threads: 1, context: 64, packSpine: 'off', parallel: PARALLEL };
  const batch = { throughput: true, isTight: true };
  const dspark = { draft: 'dspark', draftModel: DSPARK_MINI, draftWidth: DRAFTS };
  let results;

  beforeAll(async () => {
    const arms = {
      plain: {},
      knowing: { ...batch, knows: true },
      twoDevices: { ...batch, knows: true, device: `${device},${device}` },
      journaledDSpark: dspark,
      dspark: { ...batch, ...dspark },
    };
    const input = { common, arms, rounds: ROUNDS, maxWidth: DRAFTS };
    results = await inProduct(answerWithEach, input, kind === 'CUDA' ? {} : onStandIn());
  }, 300_000);

  test.each(['knowing', 'twoDevices', 'dspark'])('no bit changes: %s', (name) => {
    expect(results[name].memoryPlan[0]).toContain('2 of 6 sequences in VRAM, the rest paged');
    expect(results[name].answers).toEqual(results.plain.answers);
  });

  test('all the sequences have all their drafts in one pass, and the accepted ones run again in the next', () => {
    const { passes, counters } = results.knowing;
    expect(passes[1].rows).toBe(PARALLEL * (1 + DRAFTS));
    expect(counters.draftsAccepted).toBeGreaterThan(20);
    expect(counters.draftsProposed).toBeGreaterThan(counters.draftsAccepted);
    const rows = passes.reduce((total, pass) => total + pass.rows, 0);
    const firstRuns =
      counters.prefilledTokens + counters.draftsProposed + counters.generatedTokens - counters.draftsAccepted;
    expect(rows).toBeGreaterThan(firstRuns - ROUNDS.flat().length);
  });

  test('DSpark drafts as well from a state that lags', () => {
    expect(results.dspark.counters.draftsAccepted).toBeGreaterThan(
      0.8 * results.journaledDSpark.counters.draftsAccepted,
    );
  });

  test.each(['knowing', 'twoDevices'])('the RAM cache grows as the batch drains, and makes way again: %s', (name) => {
    const { passes, slots } = results[name];
    const [first, alone] = [
      passes[0],
      passes.findLast(({ open }, at) => open === 1 && passes[at + 1]?.open === PARALLEL),
    ];
    const again = passes[passes.indexOf(alone) + 1];
    expect(alone.total).toBeGreaterThan(first.total);
    expect(alone.cached).toBeGreaterThan(again.cached);
    expect(again.total).toBe(first.total);
    expect(slots.busy).toBe(0);
  });
});

// The memory plan for the real K3 on one or several cards.
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { realConfigJson } from '../../bench/synth/config.js';
import { ExpertCache } from '../../coordinator/experts/cache.js';
import { describePlan } from '../../coordinator/memory/describe.js';
import { helpfulDevices } from '../../coordinator/memory/device-choice.js';
import { inputForMachine } from '../../coordinator/memory/machines.js';
import { NO_DRAFTS, planMemory } from '../../coordinator/memory/plan.js';
import { deviceSlotBytes } from '../../gpu-worker/experts/device-slots.js';
import { headBytes, layerCoreBytes, workspaceBytes } from '../../gpu-worker/models/k3/footprint.js';
import { recordBytes } from '../../gpu-worker/models/k3/paged-state.js';
import { layerLayouts, stageGroups } from '../../gpu-worker/models/k3/spine-layout.js';
import { cacheCapacity, kdaInputFloats, stateBytes, stateShare } from '../../gpu-worker/models/k3/state-shape.js';
import { weightBufferBytes } from '../../gpu-worker/weights/buffers.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { nominalSpine, withEstimatedPacking } from '../../model/spine-packing.js';
import { sum } from '../../support/units.js';

const GB = 1e9;
const config = parseConfig(realConfigJson({ layers: 93, experts: 896 }));
const geometry = expertGeometry(config);
const spine = withEstimatedPacking(nominalSpine(config));
const layouts = layerLayouts(config, spine);
const stageBytes = ['attention', 'mlp'].map((stage) => stageGroups(layouts, stage).map(weightBufferBytes));

function inputFor(cards, options = {}, ramGb = 128) {
  const [vramBytes, ...moreVramBytes] = cards.map((gb) => gb * GB);
  return {
    ...inputForMachine(config, { kind: 'cuda', ramBytes: ramGb * GB, vramBytes, moreVramBytes }, options),
    spine,
  };
}

const planFor = (...machine) => planMemory(inputFor(...machine));
const changesIn = (list) => list.filter((each, at) => at > 0 && each !== list[at - 1]).length;

function withCards(input, cards) {
  const [device, ...moreDevices] = [input.device, ...input.moreDevices].map((facts, at) => ({
    ...facts,
    ...cards[at],
  }));
  return { ...input, device, moreDevices };
}

test.each([[[48, 48]], [[96, 24]], [[16, 96, 32]]])('cards of %j GB get one run each, and like caches', (cards) => {
  const plan = planFor(cards);
  expect(new Set(plan.tiers)).toEqual(new Set(['vram']));
  expect(changesIn(plan.deviceOf)).toBe(cards.length - 1);
  const shares = plan.residency(1, []).devices.map((own, at) => own.vramCacheSlots / plan.devices[at].layers.length);
  expect(Math.min(...shares)).toBeGreaterThan(0.7 * Math.max(...shares));
});

test('two cards of 48 GB lose little to one of 96', () => {
  const [one, two] = [planFor([96]), planFor([48, 48])];
  expect(two.vramCacheSlots(1)).toBeGreaterThan(0.85 * one.vramCacheSlots(1));
  expect([two.context, two.passRowsFor([])]).toEqual([one.context, one.passRowsFor([])]);
});

test.each([[[24, 24]], [[32, 24]], [[24, 24, 24]]])('on cards of %j GB streamed layers take turns', (cards) => {
  const { deviceOf, tiers } = planFor(cards);
  const streamed = deviceOf.filter((_, layer) => tiers[layer] !== 'vram');
  expect(streamed.length).toBeGreaterThan(15);
  const outOfTurn = streamed.filter((device, at) => at > 0 && device !== (streamed[at - 1] + 1) % cards.length);
  // A card may turn out to have room for one of its streamed layers, and then misses that turn.
  expect(outOfTurn.length).toBeLessThanOrEqual(1);
  expect(changesIn(deviceOf.filter((_, layer) => tiers[layer] === 'vram'))).toBe(cards.length - 1);
});

test('a card that is named twice splits its memory, --vram-gb limits each device, and the summary names them', () => {
  const twice = (options) => planMemory(withCards(inputFor([149, 148], options), Array(2).fill({ card: 'cuda:0' })));
  expect(twice().budgets.map(({ total }) => total)).toEqual([74 * GB, 74 * GB, 0.9 * 128 * GB]);
  expect(describePlan(twice({ vramGb: 48 }), ['H200', 'H200'], 'bf16')).toEqual([
    'H200 + H200; packed BF16 spine, layers: 93 in VRAM; context 262144',
    expect.stringMatching(/^device 0 \(cuda:0\), H200; layers: 4\d in VRAM; VRAM budget 48 GB: /),
    expect.stringMatching(/^device 1 \(cuda:0\), H200; layers: 4\d in VRAM; VRAM budget 48 GB: /),
    expect.stringMatching(/^RAM budget 115 GB: /),
  ]);
  expect(new Set(twice().uses.map(({ tier, device }) => `${tier} ${device}`))).toEqual(
    new Set(['vram 0', 'vram 1', 'ram undefined']),
  );
  expect(planFor([96]).uses.filter((use) => 'device' in use)).toEqual([]);
});

test('a device that cannot take part is named', () => {
  const refuses = (gb, facts) => () => planMemory(withCards(inputFor([96, gb]), [{}, { card: 'cuda:1', ...facts }]));
  expect(refuses(1.5)).toThrow(/needs about .* of VRAM on device 1 \(cuda:1\) .* allows 1.5 GB/);
  expect(refuses(96, { integrated: true })).toThrow(/device 1 \(cuda:1\) uses the host’s/);
  expect(() => planFor(Array(94).fill(24))).toThrow('this model has 93 layers, too few for 94 devices');
});

test('a further card helps if it shares the uploads or adds much cache, and not if it narrows the passes', () => {
  const chosen = (cards, options) => helpfulDevices(inputFor(cards, options));
  expect([chosen([24, 24]), chosen([96, 96]), chosen([32, 12])]).toEqual(Array(3).fill([0, 1]));
  expect([chosen([96, 8]), chosen([96, 96], { cacheGb: 0 }), chosen([1, 1])]).toEqual(Array(3).fill([0]));
  expect(chosen([48, 2, 48])).toEqual([0, 2]);
});

test('each device’s layers share its own cache slots', () => {
  const cache = new ExpertCache(4, 0, [0, 1, 1, 0]);
  cache.resizeVram(2, 0);
  cache.resizeVram(6, 1);
  const turn = { heat: new Float32Array(8).fill(1), inUse: new Map() };
  const slots = cache.layers.map((layer) =>
    [0, 1, 2, 3].flatMap((expert) => layer.admitToVram(expert, {}, turn) ?? []),
  );
  expect(slots).toEqual([[0], [0, 1, 2], [3, 4, 5], [1]]);
  cache.resizeVram(0, 1);
  expect(cache.layers.map(({ vram }) => vram.size)).toEqual([1, 0, 0, 1]);
});

/** What one GPU worker would allocate in VRAM and in RAM, added up from its own sizes. */
function allocated(plan, device, { tiers, devices }, { rows, lengths, maxWidth }) {
  const { layers, standingWorkspaceBytes } = plan.devices[device];
  const stagesOf = (wanted, gather) =>
    sum(stageBytes.map((sizes) => gather(layers.flatMap((layer) => (wanted(tiers[layer]) ? sizes[layer] : [])))));
  const kept = (place) => stagesOf((tier) => tier === place, sum);
  const buffers = (wanted) => stagesOf(wanted, (sizes) => Math.max(0, ...sizes));
  const [shape, inputFloats] = [stateShare(config, layers), kdaInputFloats(config)];
  const record = shape.kdaLayers && recordBytes({ ...shape, inputFloats, journalRows: plan.journalRows });
  const resident = Math.min(lengths.length, plan.residentSequences);
  const paged = lengths.length - resident;
  const journals = maxWidth && Math.min(resident, plan.journaledSequences) * (maxWidth + 1);
  const outputRows = device === 0 ? lengths.length * (maxWidth + 1) : 0;
  const vram = [
    (device === 0 ? headBytes(spine) : 0) + sum(layers.map((layer) => layerCoreBytes(layouts[layer]))),
    kept('vram') + buffers((tier) => tier !== 'vram'),
    sum(lengths.map((length) => stateBytes(shape, cacheCapacity(length, plan.context)))) - paged * stateBytes(shape, 0),
    4 * journals * shape.kdaLayers * inputFloats,
    Math.max(
      standingWorkspaceBytes,
      workspaceBytes(config, { rows, chunkRows: plan.chunkRows, outputRows }) + paged * record,
    ),
    devices[device].vramCacheSlots * deviceSlotBytes(geometry),
  ];
  return { vram: sum(vram), ram: kept('ram') + buffers((tier) => tier === 'disk') + paged * shape.kdaLayers * record };
}

test('every layer has one home, and nothing is over any budget, whatever is open', () => {
  const setting = fc.record({
    cards: fc.array(
      fc.integer({ min: 10, max: 150 }).chain((gb) => fc.constantFrom(gb, 10 + (gb % 23))),
      { minLength: 1, maxLength: 4 },
    ),
    ramGb: fc.integer({ min: 24, max: 300 }),
    options: fc.record({
      parallel: fc.oneof(fc.integer({ min: 1, max: 8 }), fc.integer({ min: 30, max: 200 })),
      throughput: fc.boolean(),
      reuseState: fc.boolean(),
      cacheGb: fc.constantFrom(undefined, undefined, 30),
    }),
    maxWidth: fc.constantFrom(0, 7),
    weights: fc.array(fc.integer({ min: 1, max: 100 }), { minLength: 5, maxLength: 5 }),
  });
  const seen = { planned: 0, paged: 0, elastic: 0 };
  const holds = ({ cards, ramGb, options, maxWidth, weights }) => {
    let plan;
    try {
      plan = planMemory({ ...inputFor(cards, options, ramGb), drafts: { ...NO_DRAFTS, maxWidth } });
    } catch (error) {
      return expect(error.message).toMatch(/^this model needs about/);
    }
    seen.planned++;
    seen.paged += Number(plan.pagesState && cards.length > 1);
    seen.elastic += Number(plan.elasticSlabs.count > 0);
    const homes = plan.devices.flatMap(({ layers }, device) => layers.map((layer) => [layer, device]));
    expect(homes.sort(([a], [b]) => a - b)).toEqual([...plan.deviceOf.entries()]);
    expect([homes.length, plan.deviceOf[0], new Set(plan.deviceOf).size]).toEqual([93, 0, cards.length]);

    const forOthers = ({ uses }, ...others) =>
      sum(uses.flatMap(({ use, bytes }) => (others.includes(use) ? bytes : [])));
    for (const open of [1, Math.ceil((plan.parallel * weights[0]) / 100), plan.parallel]) {
      const shares = Array.from({ length: open }, (_, at) => weights[at % weights.length]);
      const lengths = shares.map((share) =>
        Math.min(plan.context, Math.floor((plan.contextPool * share) / sum(shares))),
      );
      const widest = plan.passRowsFor(lengths);
      expect(widest).toBeGreaterThanOrEqual(open * (1 + (open > plan.journaledSequences ? 2 : 1) * maxWidth));
      for (const rows of [open, widest]) {
        const residency = plan.residency(rows, lengths);
        const taken = cards.map((_, device) => allocated(plan, device, residency, { rows, lengths, maxWidth }));
        for (const [device, { budget }] of plan.devices.entries())
          expect(taken[device].vram + forOthers(budget, 'runtime', 'slabs')).toBeLessThanOrEqual(budget.total);
        const ram = plan.budgets.at(-1);
        const inRam = sum(taken.map((own) => own.ram)) + residency.ramCacheSlots * geometry.expertBytes;
        expect(inRam + forOthers(ram, 'runtime', 'slabs', 'saved_state', 'workspace')).toBeLessThanOrEqual(ram.total);
        const cached = (residency.vramCacheSlots + residency.ramCacheSlots) * geometry.expertBytes;
        expect(cached).toBeLessThanOrEqual((options.cacheGb ?? Infinity) * GB);
      }
    }
  };
  fc.assert(fc.property(setting, holds), { seed: 1, numRuns: 50 });
  expect(Math.min(seen.planned / 5, seen.paged, seen.elastic)).toBeGreaterThan(2);
});

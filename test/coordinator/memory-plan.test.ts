import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { realConfigJson } from '../../bench/synth/config.js';
import { hostMemory } from '../../coordinator/memory/host-memory.js';
import { planWarnings } from '../../coordinator/memory/describe.js';
import { planForMachine } from '../../coordinator/memory/machines.js';
import { NO_DRAFTS, planMemory } from '../../coordinator/memory/plan.js';
import { Scheduler } from '../../coordinator/scheduler.js';
import { Sequence } from '../../coordinator/sequence.js';
import { deviceSlotBytes } from '../../gpu-worker/experts/device-experts.js';
import { workspaceBytes } from '../../gpu-worker/models/k3/footprint.js';
import { recordBytes } from '../../gpu-worker/models/k3/paged-state.js';
import { layerLayouts, stageGroups } from '../../gpu-worker/models/k3/spine-layout.js';
import { cacheCapacity, kdaInputFloats, stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { weightBufferBytes } from '../../gpu-worker/weights/buffers.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { nominalSpine, withEstimatedPacking } from '../../model/spine-packing.js';
import { sum } from '../../support/units.js';
import { scratchFolder } from '../helpers/product.js';

const GB = 1e9;
const config = parseConfig(realConfigJson({ layers: 93, experts: 896 }));
const geometry = expertGeometry(config);

const cpu = { sharesHostMemory: true, freeBytes: 0, maxBufferBytes: Infinity };
const gpu = (gb) => ({ ...cpu, sharesHostMemory: false, freeBytes: gb * GB });
const mac = (gb) => ({ ...cpu, freeBytes: gb * GB });
const spark = { ...gpu(120), integrated: true };

const RAW = { packSpine: 'off' };
/** What `coordinate` asks for by default, and what the released DSpark and the n-gram drafter need together. */
const SERVER = { parallel: 4, reuseState: true };
const DSPARK = { bytes: 4.9 * GB, drafterCacheWidths: Array(5).fill(576), maxWidth: 31 };

const countIn = (tiers, tier) => tiers.filter((placed) => placed === tier).length;

function planK3(device, ramGb, options = {}, drafts = NO_DRAFTS) {
  const host = { available: ramGb * GB, limitedByCgroup: false, resident: 0 };
  const plan = planMemory({ config, device, host, options, slotBytes: geometry.expertBytes, drafts });
  const warnings = planWarnings(plan, options, geometry, host, device).join('\n');
  const used = (use) => sum(plan.uses.filter((claim) => claim.use === use).map(({ bytes }) => bytes));
  return { ...plan, layersIn: (tier) => countIn(plan.tiers, tier), warnings, used };
}

describe('the plan for the real K3', () => {
  test('a large GPU holds the spine, and what is left of both memories caches experts', () => {
    const plan = planK3(gpu(149), 128, RAW);
    expect(plan.layersIn('vram')).toBe(93);
    expect(plan.vramCacheSlots(1) * geometry.expertBytes).toBeGreaterThan(25 * GB);
    expect(plan.ramCacheSlots * geometry.expertBytes).toBeGreaterThan(100 * GB);
    expect(plan.warnings).toBe('');
  });

  test('the spine outranks the room for wide passes and long contexts', () => {
    expect(planK3(gpu(116), 128, RAW).layersIn('vram')).toBe(93);
  });

  test('a 96 GB card holds the whole packed spine, in at most 0.72 of its size', () => {
    const [packed, raw] = [planK3(gpu(96), 128, SERVER, DSPARK), planK3(gpu(96), 128, RAW)];
    expect([packed.packsSpine, packed.layersIn('vram')]).toEqual([true, 93]);
    expect(packed.residency(1, [100]).spine).toMatchObject({ uploadedBytes: 0, readBytes: 0 });
    expect(packed.residency(1, []).spine.bytes / raw.residency(1, []).spine.bytes).toBeLessThan(0.72);
    expect(raw.residency(1, []).spine.uploadedBytes).toBeGreaterThan(15 * GB);
  });

  test('auto packs where layers would stream or a GPU’s cache would grow, and nowhere else', () => {
    const packs = (...machine) => planK3(...machine).packsSpine;
    expect([packs(cpu, 64), packs(gpu(32), 128), packs(gpu(149), 128), packs(mac(400), 512)]).not.toContain(false);
    expect([packs(cpu, 256), packs(gpu(149), 128, { cacheGb: 0 }), packs(cpu, 64, RAW)]).not.toContain(true);
    expect(packs(cpu, 256, { packSpine: 'on' })).toBe(true);
    expect(packs({ ...gpu(32), multipliesPacked: false }, 128)).toBe(false);
    expect(planK3(cpu, 64, { spine: 'int8', packSpine: 'on' }).warnings).toMatch(/only the BF16 spine can be packed/);
  });

  test('a wide pass takes the VRAM cache first, and then layers, rather than sweep the experts again', () => {
    const plan = planK3(gpu(96), 128);
    const [narrow, wide, widest] = [1, 8192, plan.passRowsFor([65_536])].map((rows) => plan.residency(rows, [rows]));
    expect(plan.passRowsFor([65_536])).toBe(65_536);
    expect(wide.vramCacheSlots).toBeLessThan(narrow.vramCacheSlots);
    expect(wide.tiers).toEqual(narrow.tiers);
    expect(widest.vramCacheSlots * geometry.expertBytes).toBeLessThan(1 * GB);
    expect(countIn(widest.tiers, 'disk')).toBeGreaterThan(25);
    expect(planK3(gpu(24), 64).passRowsFor([18_800])).toBeGreaterThan(18_800);
  });

  test('context that is not in use costs the cache nothing', () => {
    const [small, large] = [4096, 262_144].map((context) => planK3(gpu(149), 128, { parallel: 4, context }));
    expect(large.vramCacheSlots(1, [3000])).toBe(small.vramCacheSlots(1, [3000]));
    expect(large.vramCacheSlots(1, [3000])).toBe(large.vramCacheSlots(1, []));
    const lost = large.vramCacheSlots(1, []) - large.vramCacheSlots(1, [100_000]);
    expect(lost * geometry.expertBytes).toBeGreaterThan(5 * GB);
    expect(planK3(gpu(149), 128, { cacheGb: 0 }).vramCacheSlots(1, [])).toBe(0);
  });

  test('a 24 GB GPU spills to RAM, then to disk, and says what that means', () => {
    const plan = planK3(gpu(24), 64);
    expect(Math.min(...['vram', 'ram', 'disk'].map(plan.layersIn))).toBeGreaterThan(5);
    expect(plan.tiers[0]).toBe('vram');
    expect(plan.warnings).toMatch(/--spine int8.*not weight-exact/);
    expect(plan.warnings).toMatch(/no room for a useful expert cache/);
  });

  test.each([
    ['run', {}, NO_DRAFTS],
    ['coordinate with DSpark', SERVER, DSPARK],
  ])('on a 24 GB GPU one request of %s can use 65,536 positions', (_, options, drafts) => {
    const plan = planK3(gpu(24), 64, options, drafts);
    expect(plan.context).toBeGreaterThanOrEqual(65_536);
    expect(countIn(plan.residency(1, [65_536]).tiers, 'vram')).toBeLessThan(plan.layersIn('vram'));
  });

  test('a 16 GB laptop streams nearly all of it, and unified memory stays 5% under the working set', () => {
    expect(planK3(cpu, 12).layersIn('disk')).toBeGreaterThan(85);
    expect(planK3(mac(10), 15).budgets).toMatchObject([{ tier: 'ram', total: 9.5 * GB }]);
    expect(planK3(mac(10), 15, { ramGb: 9.4 }).warnings).not.toMatch(/--ram-gb/);
    expect(planK3(mac(10), 15, { ramGb: 11 }).warnings).toMatch(/--ram-gb is more than the 9.5 GB.*wired_limit_mb/);
  });

  test('a 128 GB Mac that serves with DSpark keeps all 93 layers, since the other claims shrink first', () => {
    const [plan, roomy] = [103, 400].map((workingSet) => planK3(mac(workingSet), 1.2 * workingSet, SERVER, DSPARK));
    expect(countIn(plan.residency(32, [2000]).tiers, 'ram')).toBe(93);
    expect(sum(plan.uses.map(({ bytes }) => bytes))).toBeLessThanOrEqual(0.95 * 103 * GB);
    expect(plan.used('drafter')).toBe(DSPARK.bytes);
    expect(plan.used('expert_cache')).toBeGreaterThan(2 * GB);
    for (const use of ['slabs', 'saved_state']) expect(plan.used(use)).toBeLessThan(roomy.used(use) / 2);
    expect(plan.context).toBeGreaterThanOrEqual(65_536);
  });

  test('an integrated GPU and the host draw on one pool', () => {
    const plan = planK3(spark, 125);
    expect(plan.budgets).toMatchObject([{ tier: 'ram', total: 0.9 * 125 * GB }]);
    expect(sum(plan.uses.map(({ bytes }) => bytes))).toBeLessThanOrEqual(0.9 * 125 * GB);
    expect([plan.layersIn('vram'), plan.ramCacheSlots]).toEqual([93, 0]);
    expect(plan.vramCacheSlots(1) * geometry.expertBytes).toBeGreaterThan(20 * GB);
    expect(planK3(spark, 125, RAW).layersIn('ram')).toBe(0);
  });

  test('--cache-gb bounds both caches together', () => {
    for (const cacheGb of [40, 100]) {
      const plan = planK3(gpu(149), 128, { cacheGb });
      expect(plan.vramCacheSlots(1) + plan.ramCacheSlots).toBe(Math.floor((cacheGb * GB) / geometry.expertBytes));
    }
    const off = planK3(gpu(149), 128, { cacheGb: 0 });
    expect(off.vramCacheSlots(1) + off.ramCacheSlots).toBe(0);
  });

  test('for throughput, a 32 GB card pages over 192 sequences, in the room of the spine and the cache', () => {
    const plan = planK3(gpu(32), 128, { throughput: true }, { ...NO_DRAFTS, maxWidth: 1 });
    const [full, drained] = [plan.parallel, 2].map((count) => plan.residency(count, Array(count).fill(512)));
    expect(plan.parallel).toBeGreaterThanOrEqual(192);
    expect(plan.contextPool).toBeGreaterThanOrEqual(1024 * plan.parallel);
    expect([plan.pagesState, plan.packsSpine, countIn(full.tiers, 'ram')]).toEqual([true, true, 0]);
    expect(full.ramCacheSlots * geometry.expertBytes).toBeLessThan(1 * GB);
    expect(drained.spine.readBytes).toBe(0);
    expect(drained.ramCacheSlots * geometry.expertBytes).toBeGreaterThan(50 * GB);
  });

  test('for throughput, 7 drafts each cost under a tenth of the sequences, and all share one pass', () => {
    const [plain, drafted] = [0, 7].map((maxWidth) =>
      planK3(gpu(32), 128, { throughput: true }, { ...NO_DRAFTS, maxWidth }),
    );
    expect(drafted.parallel / plain.parallel).toBeGreaterThan(0.9);
    const scheduler = new Scheduler({ ...drafted, maxDrafts: 7 });
    for (let id = 0; id < drafted.parallel; id++)
      scheduler.add(new Sequence(id, { promptIds: Array(512).fill(1) }, { context: drafted.context, stopIds: [] }));
    for (let next; (next = scheduler.admitNext());) next.advance(512, [{ id: 1 }]);
    const drafts = new Map(scheduler.running().map((each) => [each, Array(scheduler.draftLimit(each)).fill(2)]));
    expect(scheduler.schedule(drafts).map(({ ids }) => ids.length)).toEqual(Array(drafted.parallel).fill(8));
  });

  test('paged sequences take their RAM from the cache first, and only then from the layers', () => {
    const plan = planK3(gpu(32), 128, { parallel: 64 });
    const [few, all] = [1, 64].map((count) => plan.residency(count, Array(count).fill(512)));
    expect(countIn(all.tiers, 'ram')).toBe(countIn(few.tiers, 'ram'));
    expect((few.ramCacheSlots - all.ramCacheSlots) * geometry.expertBytes).toBeGreaterThan(15 * GB);
  });

  test('an H200 takes 256 sequences and more, and a few sequences or a CPU page nothing', () => {
    expect(planK3(gpu(149), 128, { throughput: true }).parallel).toBeGreaterThanOrEqual(256);
    expect(planK3(gpu(149), 128, { parallel: 256 }).pagesState).toBe(true);
    expect(planK3(gpu(24), 64, SERVER, DSPARK).pagesState).toBe(false);
    expect(planK3(cpu, 128, { throughput: true })).toMatchObject({ parallel: 64, pagesState: false });
    expect(() => planK3(gpu(24), 64, { parallel: 400 })).toThrow(/needs about .* lower --context or --parallel/);
  });

  test('a machine that is only described gets the plan that it would make itself', () => {
    const described = planForMachine(config, { kind: 'cuda', ramBytes: 64 * GB, vramBytes: 24 * GB });
    expect(described.residency(1, [])).toEqual(planK3(gpu(24), 64).residency(1, []));
  });

  test('any plan stays within its budgets whatever is open, or is refused with a size that would do', () => {
    const [layouts, shape] = [layerLayouts(config, nominalSpine(config)), stateShape(config)];
    const packedLayouts = layerLayouts(config, withEstimatedPacking(nominalSpine(config)));

    /** What the GPU worker would allocate for layers, cache, sequences and the pass, added up from its own sizes. */
    function allocated(plan, device, rows, lengths) {
      const { tiers, vramCacheSlots } = plan.residency(rows, lengths);
      const home = device.sharesHostMemory ? 'ram' : 'vram';
      const stages = ['attention', 'mlp'].map((stage) => {
        const sizes = stageGroups(plan.packsSpine ? packedLayouts : layouts, stage).map(weightBufferBytes);
        const buffer = Math.max(0, ...sizes.filter((_, layer) => tiers[layer] !== home));
        return sum(sizes.filter((_, layer) => tiers[layer] === home)) + (device.integrated ? 2 : 1) * buffer;
      });
      const record = recordBytes({ ...shape, inputFloats: kdaInputFloats(config), journalRows: plan.journalRows });
      const sequences = lengths.map(
        (length, at) =>
          stateBytes(shape, cacheCapacity(length, plan.context)) +
          (at < plan.residentSequences ? 0 : record - stateBytes(shape, 0)),
      );
      const pass = workspaceBytes(config, { rows, chunkRows: plan.chunkRows, outputRows: plan.parallel });
      return sum([...stages, ...sequences, pass, vramCacheSlots * deviceSlotBytes(geometry)]);
    }

    const setting = fc.record({
      device: fc.oneof(fc.constantFrom(cpu, spark), fc.integer({ min: 16, max: 200 }).map(gpu)),
      options: fc.record({
        ramGb: fc.oneof(fc.integer({ min: 1, max: 130 }), fc.integer({ min: 1, max: 2000 })),
        parallel: fc.integer({ min: 1, max: 12 }),
        reuseState: fc.boolean(),
        packSpine: fc.constantFrom('auto', 'off'),
      }),
      fractions: fc.array(fc.integer({ min: 1, max: 100 }), { minLength: 12, maxLength: 12 }),
    });
    const holds = ({ device, options, fractions }) => {
      let plan;
      try {
        plan = planK3(device, 4000, options);
      } catch (error) {
        const needed = Number(/needs about ([\d.]+) GB of RAM/.exec(error.message)[1]);
        plan = planK3(device, 4000, { ...options, ramGb: needed });
      }
      for (const { left } of plan.budgets) expect(left).toBeGreaterThanOrEqual(0);
      if (plan.layersIn('disk') > 0) expect(plan.ramCacheSlots * geometry.expertBytes).toBeLessThan(1.3 * GB);

      const shares = fractions.slice(0, plan.parallel);
      const lengths = shares.map((share) =>
        Math.min(plan.context, Math.floor((plan.contextPool * share) / sum(shares))),
      );
      const rows = plan.passRowsFor(lengths);
      expect(rows).toBeGreaterThanOrEqual(plan.passRows);
      const idle = allocated(plan, device, 64, []) + stateBytes(shape, 4096);
      expect(allocated(plan, device, rows, lengths)).toBeLessThanOrEqual(idle + plan.budgets[0].left);
    };
    fc.assert(fc.property(setting, holds), { seed: 1, numRuns: 60 });
  });
});

describe('host memory', () => {
  function machine(files) {
    const root = scratchFolder();
    for (const [path, text] of Object.entries({
      'proc/meminfo': 'MemFree: 1 kB\nMemAvailable: 500000000 kB\n',
      ...files,
    })) {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      writeFileSync(join(root, path), text);
    }
    return hostMemory(root);
  }

  test('is what the kernel can free, with no limit', () => {
    expect(machine({ 'sys/fs/cgroup/memory.max': 'max\n' })).toMatchObject({
      available: 512 * GB,
      limitedByCgroup: false,
    });
  });

  test('includes the cache that ZFS would give up', () => {
    const arcstats = (size) => `name type data\nc_min    4    2000000000\nsize    4    ${size}\ndata_size  4  7\n`;
    expect(machine({ 'proc/spl/kstat/zfs/arcstats': arcstats(60 * GB) }).available).toBe(570 * GB);
    expect(machine({ 'proc/spl/kstat/zfs/arcstats': arcstats(1 * GB) }).available).toBe(512 * GB);
  });

  test('follows a limit on a parent cgroup, and counts page cache as room', () => {
    const memory = machine({
      'proc/self/cgroup': '0::/pod/app\n',
      'sys/fs/cgroup/pod/app/memory.max': 'max\n',
      'sys/fs/cgroup/pod/memory.max': '8000000000\n',
      'sys/fs/cgroup/pod/memory.current': '5000000000\n',
      'sys/fs/cgroup/pod/memory.stat': 'anon 1000000000\ninactive_file 3000000000\nactive_file 1000000000\n',
    });
    expect(memory).toMatchObject({ available: 7 * GB, limitedByCgroup: true });
  });

  test('follows a version 1 limit', () => {
    const memory = machine({
      'proc/self/cgroup': '4:memory:/docker/abc\n',
      'sys/fs/cgroup/memory/memory.limit_in_bytes': '4000000000\n',
      'sys/fs/cgroup/memory/memory.usage_in_bytes': '1000000000\n',
    });
    expect(memory.available).toBe(3 * GB);
  });
});

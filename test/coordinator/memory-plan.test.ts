import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { realConfigJson } from '../../bench/synth/config.js';
import { hostMemory } from '../../coordinator/memory/host-memory.js';
import { planWarnings } from '../../coordinator/memory/describe.js';
import { NO_DRAFTS, planMemory } from '../../coordinator/memory/plan.js';
import { cacheCapacity, stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { tensorBytes } from '../../model/safetensors.js';
import { spineTensors } from '../../model/spine-tensors.js';
import { scratchFolder } from '../helpers/product.js';

const GB = 1e9;
const config = parseConfig(realConfigJson({ layers: 93, experts: 896 }));
const geometry = expertGeometry(config);
const spine = new Map([...spineTensors(config)].map(([name, spec]) => [name, { ...spec, bytes: tensorBytes(spec) }]));

const cpu = { sharesHostMemory: true, freeBytes: 0, maxBufferBytes: Infinity };
const gpu = (gb) => ({ ...cpu, sharesHostMemory: false, freeBytes: gb * GB });

function planK3(device, ramGb, options = {}) {
  const host = { available: ramGb * GB, limitedByCgroup: false, resident: 0 };
  const plan = planMemory({ config, spine, device, host, options, slotBytes: geometry.expertBytes, drafts: NO_DRAFTS });
  const layersIn = (tier) => plan.tiers.filter((placed) => placed === tier).length;
  return { ...plan, layersIn, warnings: planWarnings(plan, options, geometry, host).join('\n') };
}

describe('the plan for the real K3', () => {
  test('a large GPU holds the spine, and what is left of both memories caches experts', () => {
    const plan = planK3(gpu(149), 128);
    expect(plan.layersIn('vram')).toBe(93);
    expect(plan.vramCacheSlots(1) * geometry.expertBytes).toBeGreaterThan(25 * GB);
    expect(plan.ramCacheSlots * geometry.expertBytes).toBeGreaterThan(100 * GB);
    expect(plan.warnings).toBe('');
  });

  test('a wide pass borrows the VRAM cache rather than sweep the experts again', () => {
    const plan = planK3(gpu(149), 128);
    expect(plan.passRows).toBeGreaterThan(45_000);
    expect(plan.vramCacheSlots(8192)).toBeLessThan(plan.vramCacheSlots(1));
    expect(plan.vramCacheSlots(plan.passRows)).toBe(0);
  });

  test('the cache borrows the context that is not in use, and gives it back before it is needed', () => {
    const plan = planK3(gpu(149), 128, { parallel: 2 });
    const planned = plan.vramCacheSlots(1);
    const borrowed = (lengths) => (plan.vramCacheSlots(1, lengths) - planned) * geometry.expertBytes;
    expect(borrowed([])).toBeGreaterThan(6.5 * GB);
    expect(borrowed([3000, 10])).toBe(borrowed([]));
    expect(borrowed([plan.context, plan.context])).toBe(0);
    const length = fc.integer({ min: 1, max: plan.context });
    const staysWithinVram = (...lengths) => {
      const held = lengths.map((positions) => stateBytes(stateShape(config), cacheCapacity(positions, plan.context)));
      const { bytes } = plan.uses.find(({ use }) => use === 'sequences');
      expect(held[0] + held[1] + borrowed(lengths)).toBeLessThan(bytes + 16 * geometry.expertBytes);
    };
    fc.assert(fc.property(length, length, staysWithinVram), { seed: 5 });
    expect(planK3(gpu(149), 128, { cacheGb: 0 }).vramCacheSlots(1, [])).toBe(0);
  });

  test('a 24 GB GPU spills to RAM, then to disk, and says what that means', () => {
    const plan = planK3(gpu(24), 64);
    expect(Math.min(...['vram', 'ram', 'disk'].map(plan.layersIn))).toBeGreaterThan(5);
    expect(plan.tiers[0]).toBe('vram');
    expect(plan.warnings).toMatch(/--spine int8.*not weight-exact/);
    expect(plan.warnings).toMatch(/no room for a useful expert cache/);
  });

  test('a 16 GB laptop streams nearly all of it, and unified memory stays within the working set', () => {
    expect(planK3(cpu, 12).layersIn('disk')).toBeGreaterThan(85);
    expect(planK3({ ...cpu, freeBytes: 10.6 * GB }, 15).budgets).toMatchObject([{ tier: 'ram', total: 10.6 * GB }]);
  });

  test('--cache-gb bounds both caches together', () => {
    const plan = planK3(gpu(149), 128, { cacheGb: 40 });
    expect(plan.vramCacheSlots(1) + plan.ramCacheSlots).toBe(Math.floor((40 * GB) / geometry.expertBytes));
    const off = planK3(gpu(149), 128, { cacheGb: 0 });
    expect(off.vramCacheSlots(1) + off.ramCacheSlots).toBe(0);
  });

  test('any plan stays within its budgets, or is refused with a size that would do', () => {
    const setting = fc.record({
      device: fc.oneof(fc.constant(cpu), fc.integer({ min: 16, max: 200 }).map(gpu)),
      options: fc.record({
        ramGb: fc.integer({ min: 1, max: 2000 }),
        parallel: fc.integer({ min: 1, max: 4 }),
        reuseState: fc.boolean(),
      }),
    });
    const holds = ({ device, options }) => {
      let plan;
      try {
        plan = planK3(device, 4000, options);
      } catch (error) {
        const needed = Number(/needs about ([\d.]+) GB of RAM/.exec(error.message)[1]);
        plan = planK3(device, 4000, { ...options, ramGb: needed });
      }
      for (const { left } of plan.budgets) expect(left).toBeGreaterThanOrEqual(0);
      if (plan.layersIn('disk') > 0) expect(plan.ramCacheSlots * geometry.expertBytes).toBeLessThan(1.3 * GB);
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

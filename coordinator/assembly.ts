// Starts the GPU workers and the drive workers, and joins them with the cache and the saved states into a pipeline.
import { EventEmitter } from 'node:events';
import { MAX_ALIGNED_BYTES } from '../drive-workers/slabs/aligned-memory.js';
import type { ExpertSupply } from '../drive-workers/expert-supply.js';
import { hasSpareCores } from '../drive-workers/stay-awake.js';
import { LandingBoard } from '../gpu-worker/experts/landing-board.js';
import { expertGeometry } from '../model/expert-geometry.js';
import type { EngineCounters, EngineEvents } from './status.js';
import { findSpineCopies, setUpDevices, type DeviceSetup } from './device-setup.js';
import { Devices } from './devices/devices.js';
import type { Drafting } from './drafting/index.js';
import { ExpertFeed } from './experts/expert-feed.js';
import { keepHeat } from './experts/saved-heat.js';
import { Gpu } from './gpu.js';
import { unpinnedWarning } from './memory/describe.js';
import { DeviceMemory } from './memory/device-memory.js';
import { SpineFeed } from './memory/spine-feed.js';
import type { ModelSource } from './model-source.js';
import { Pipeline } from './pipeline.js';
import { RouterTrace } from './router-trace.js';
import { StateFolder } from './saved-state/folder.js';
import { stateOwner } from './saved-state/owner.js';
import { StateStore } from './saved-state/store.js';
import type { EngineOptions } from './types.js';

export interface Assembly extends DeviceSetup {
  readonly devices: Devices;
  readonly pipeline: Pipeline;
  readonly supply: ExpertSupply;
  readonly memory: DeviceMemory;
  readonly counters: EngineCounters;
  readonly events: EventEmitter<EngineEvents>;
}

export interface Surroundings {
  readonly source: ModelSource;
  readonly options: EngineOptions;
  readonly onWarning: (message: string) => void;
  /** Registers a part to be closed, in reverse order, with the engine or when starting it fails. */
  readonly own: <Part extends { close(): Promise<void> }>(part: Part) => Part;
}

const DEFAULT_STATE_DIR_GB = 20;
/** Of the slab slots for reads. The rest stay free for demand reads and their retries. */
const PREFETCH_SHARE_OF_RING = 0.5;

const zeroCounters = (): EngineCounters => ({
  prefilledTokens: 0,
  cachedTokens: 0,
  generatedTokens: 0,
  passes: 0,
  expertReads: 0,
  vramHits: 0,
  ramHits: 0,
  cacheMisses: 0,
  prefetchReads: 0,
  prefetchHits: 0,
  draftsProposed: 0,
  draftsAccepted: 0,
});

async function openStates(
  { opened: [{ gpu, choice }], plan }: DeviceSetup,
  { source, options, onWarning }: Surroundings,
): Promise<StateStore> {
  const shape = await gpu.k3.stateShape();
  const { stateDir, stateDirGb = DEFAULT_STATE_DIR_GB } = options;
  const owner = stateOwner(source.checkpoint.identity, options.spine, choice, shape);
  const folder =
    stateDir === undefined
      ? undefined
      : await StateFolder.open({ path: stateDir, owner, maxBytes: stateDirGb * 1e9, onWarning });
  return new StateStore(shape, plan.savedStateBytes, folder);
}

export async function assemble(surroundings: Surroundings): Promise<Assembly> {
  const { source, options, onWarning, own } = surroundings;
  const { config } = source.checkpoint;
  const events = new EventEmitter<EngineEvents>();
  const counters = zeroCounters();
  const board = LandingBoard.create(config.moe.experts);
  const trace =
    options.routerTrace === undefined
      ? undefined
      : own(await RouterTrace.open(options.routerTrace, config.moe.perToken, onWarning));
  const setup = await setUpDevices(() => own(new Gpu()).on('warning', onWarning), source, options, onWarning);
  const { plan, opened } = setup;
  const gpus = opened.map(({ gpu }) => gpu);
  const devices = new Devices(gpus, config, plan);
  const uploads = !setup.device.sharesHostMemory;

  const supply = own(
    await source.experts.start({
      slots: plan.ringSlots + plan.ramCacheSlots,
      elasticSlabs: plan.elasticSlabs,
      maxSlabBytes: Math.min(setup.device.maxBufferBytes, MAX_ALIGNED_BYTES),
      leavesChecks: uploads,
      keepsPacked: setup.keepsPacked,
      spine: await findSpineCopies(source, setup),
      hasSpareCores: hasSpareCores(uploads),
      onWarning,
      onRead: (read) => events.emit('read', read),
    }),
  );
  for (const gpu of gpus) own(new SpineFeed(gpu.spinePort, supply, setup.spine));
  const experts = new ExpertFeed({
    config,
    supply,
    board,
    counters,
    uploads,
    onWarning,
    deviceOf: plan.deviceOf,
    heat: own(keepHeat(source.heatProfile, expertGeometry(config), onWarning)).heat,
    ramCacheSlots: plan.ramCacheSlots,
    prefetchSlots: options.prefetch === false ? 0 : Math.floor(PREFETCH_SHARE_OF_RING * plan.ringSlots),
  });
  events.on('read', (read) => experts.noteRead(read));
  for (const gpu of gpus) gpu.on('consumed', (jobs) => experts.noteConsumed(jobs));

  async function load(onProgress?: EngineOptions['onLoadProgress']): Promise<Drafting | undefined> {
    await devices.load(setup.spine, onProgress);
    await devices.onEach(({ k3 }) => k3.shareSlabs([board.memory, ...supply.slabs]));
    if (options.prefetch !== false) experts.stager.room = await devices.measureStagingRoom();
    return setup.drafters.start(devices.drafters());
  }
  const drafting = await load(options.onLoadProgress);
  // The devices share the slabs, which are pinned last, so a sum would count those many times.
  const unpinnedBytes = Math.max(...(await devices.onEach(({ device }) => device.unpinnedBytes())));
  if (unpinnedBytes > 0) onWarning(unpinnedWarning(unpinnedBytes));
  const states = own(await openStates(setup, surroundings));
  const shareStates = (): Promise<unknown> =>
    devices.onEach(({ k3 }) => k3.shareStatePool(states.pool.slabs, states.pool.pageBytes, states.pool.pagesPerSlab));
  await shareStates();

  const memory = new DeviceMemory(plan, gpus, experts.cache, supply);
  const pipeline = new Pipeline({
    ...{ config, devices, memory, board, experts, states, drafting, counters, events },
    onRoutes(step, layer, routes, live) {
      source.onRoutes?.(layer, routes);
      trace?.write(step, layer, routes, live);
    },
    async reload() {
      // All close before any opens, since a fault in one of a card's logical devices is a fault in them all.
      await devices.onEach(({ device }) => device.unload());
      await devices.onEach(({ device }, index) => device.open(opened[index].choice));
      const reloaded = await load();
      await shareStates();
      return reloaded;
    },
  });
  await memory.fit(1, []);
  return { ...setup, devices, pipeline, supply, memory, counters, events };
}

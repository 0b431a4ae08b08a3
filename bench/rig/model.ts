// What the rig runs: a model of K3's shapes with synthetic weights, on emulated drives.
import { mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { ModelSource } from '../../coordinator/model-source.js';
import { wholeSpineHolder } from '../../coordinator/memory/spine-holder.js';
import { stateOwner } from '../../coordinator/saved-state/owner.js';
import { StateFolder } from '../../coordinator/saved-state/folder.js';
import type { EngineOptions } from '../../coordinator/types.js';
import type { ExpertSources } from '../../drive-workers/expert-supply.js';
import type { Routes } from '../../gpu-worker/models/k3/pass.js';
import { stateBytes, stateShape } from '../../gpu-worker/models/k3/state-shape.js';
import { selectBackend } from '../../gpu-worker/backend/select.js';
import { parseConfig } from '../../model/config.js';
import { expertGeometry, type ExpertGeometry } from '../../model/expert-geometry.js';
import { mkdirWithParents } from '../../support/files.js';
import type { K3Config } from '../../model/types.js';
import { planLayout } from '../../placement/planner/planner.js';
import { randomNumbers } from '../../placement/simulator/workload.js';
import { writeExpertFile, type ExpertFile } from '../drives/aliased-experts.js';
import { pacedSources, timedSources } from '../drives/emulated-drives.js';
import { realConfigJson, type SyntheticShape } from '../synth/config.js';
import { expertChunks } from '../synth/weights.js';
import type { Machine } from './machines.js';
import { AliasedSpine } from './spine.js';

export const FULL_SHAPE: SyntheticShape = { layers: 93, experts: 896 };

/** `timed` drives finish at the modelled time without moving bytes; `real` ones move them, at a third of the rate. */
export type DriveMode = 'timed' | 'real';

const IDENTITY = 'reference-rig';
/** More than a CPU's caches hold. */
const DISTINCT_EXPERTS = 32;
const STATE_CHUNK_FLOATS = 1 << 20;

export class RigModel {
  readonly geometry: ExpertGeometry;
  /** Set between generations. */
  onRoutes: ((layer: number, routes: Routes) => void) | undefined;
  private readonly spine: AliasedSpine;
  private readonly expertFiles = new Map<boolean, Promise<ExpertFile>>();

  private constructor(
    readonly config: K3Config,
    private readonly machine: Machine,
    private readonly folder: string,
  ) {
    this.geometry = expertGeometry(config);
    this.spine = new AliasedSpine(folder, config);
  }

  /** Its files go in a new folder under `parent`, which should be in memory. */
  static async create(shape: SyntheticShape, machine: Machine, parent: string): Promise<RigModel> {
    mkdirWithParents(parent);
    return new RigModel(parseConfig(realConfigJson(shape)), machine, await mkdtemp(join(parent, 'deltafin-rig-')));
  }

  ratesOf(mode: DriveMode): number[] {
    return this.machine.drives.map(({ rate }) => (mode === 'real' ? rate / 3 : rate));
  }

  async source(format: EngineOptions['spine'], mode: DriveMode, packsExperts: boolean): Promise<ModelSource> {
    const { folder: root, config } = this;
    const spine = await this.spine.open(format ?? 'bf16');
    const experts = await this.expertSources(mode, packsExperts);
    return {
      checkpoint: { root, config, spine, identity: IDENTITY, isMiniature: false, locateExpert: () => undefined },
      spine,
      stopIds: [],
      experts,
      openPackedSpine: () => this.spine.pack(spine),
      // A streamed spine's reads are paced with the experts', but really move their bytes, which a decoder needs.
      spineCopies: (streamed) => {
        const holder = wholeSpineHolder(streamed, this.geometry.blockBytes);
        return Promise.resolve(experts.paths.map((path) => ({ path, holder })));
      },
      onRoutes: (layer, routes) => this.onRoutes?.(layer, routes),
    };
  }

  /** A state folder holding random numbers as the state after `ids`, so that no prefill need reach that length. */
  async syntheticStateDir(ids: readonly number[], options: EngineOptions): Promise<string> {
    const path = join(this.folder, 'states');
    const shape = stateShape(this.config);
    const choice = await selectBackend({ ...options, onWarning: () => undefined });
    const owner = stateOwner(IDENTITY, options.spine, choice, shape);
    const random = randomNumbers(1);
    const chunk = new Uint8Array(new Float32Array(STATE_CHUNK_FLOATS).map(() => random() - 0.5).buffer);
    const bytes = stateBytes(shape, ids.length);
    const state = Array.from({ length: Math.ceil(bytes / chunk.length) }, (_, index) =>
      chunk.subarray(0, bytes - index * chunk.length),
    );
    const folder = await StateFolder.open({
      path,
      owner,
      maxBytes: Infinity,
      onWarning: options.onWarning ?? (() => undefined),
    });
    await folder.save(Uint32Array.from(ids), state);
    return path;
  }

  async dropStates(): Promise<void> {
    await rm(join(this.folder, 'states'), { recursive: true, force: true });
  }

  async close(): Promise<void> {
    await rm(this.folder, { recursive: true, force: true });
  }

  private async expertSources(mode: DriveMode, packed: boolean): Promise<ExpertSources> {
    const { config, geometry } = this;
    const { drives, latencyTail } = this.machine;
    const rig = { geometry, layout: planLayout({ geometry, drives }), rates: this.ratesOf(mode), latencyTail };
    const expert = (id: number): Uint8Array => Buffer.concat([...expertChunks(config, geometry.firstLayer, id, 0)]);
    const file =
      this.expertFiles.get(packed) ??
      writeExpertFile(
        join(this.folder, packed ? 'packed-experts' : 'experts'),
        Array.from({ length: DISTINCT_EXPERTS }, (_, id) => expert(id)),
        { packed },
      );
    this.expertFiles.set(packed, file);
    return (mode === 'timed' ? timedSources : pacedSources)(rig, await file);
  }
}

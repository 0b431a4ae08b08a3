// Ranks the experts that a `--stream` install lacks by how often traces used them, and fetches the likeliest.
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { readConfig } from '../../model/config.js';
import { UserError } from '../../support/errors.js';
import { expertGeometry, expertIndex, type ExpertGeometry } from '../../model/expert-geometry.js';
import { METADATA_FOLDER } from '../../model/layout.js';
import type { K3Config } from '../../model/types.js';
import { sum } from '../../support/units.js';
import { everyExpert } from '../../placement/planner/plan.js';
import { readUsage } from '../../placement/planner/usage.js';
import { folderHome } from '../install/expert-homes.js';
import { fileUrl, HubClient, hubEndpoint } from '../hub/client.js';
import { hasUpstreamLayout } from '../install/layout.js';
import { readManifest, type InstallManifest } from '../install/manifest.js';
import { explainWriteFault } from '../../support/disk-space.js';
import { KeptExperts, locateRemoteExperts } from './install.js';
import { KeptShards, mendKeptShards } from './kept-shards.js';
import { withInstallLock } from '../../support/lock.js';
import { transfer, type Download } from '../hub/transfer.js';

export interface RankedExpert {
  readonly layer: number;
  readonly expert: number;
  readonly uses: number;
}

export interface WarmPlan {
  readonly root: string;
  readonly config: K3Config;
  readonly geometry: ExpertGeometry;
  /** Experts that the traces used and the install lacks, most used first. */
  readonly missing: readonly RankedExpert[];
  readonly totalUses: number;
}

function tracesOf(root: string): string[] {
  const folder = join(root, METADATA_FOLDER);
  const names = existsSync(folder) ? readdirSync(folder).filter((name) => /^router_trace.*\.jsonl$/.test(name)) : [];
  if (names.length === 0) throw new UserError('give --trace FILE; "deltafin run --router-trace FILE" records one');
  return names.map((name) => join(folder, name));
}

export function planWarming(
  root: string,
  traces: readonly string[] | undefined,
  onWarning: WarmOptions['onWarning'],
): WarmPlan {
  const config = readConfig(root);
  const geometry = expertGeometry(config);
  const usage = readUsage(traces ?? tracesOf(root), geometry, onWarning);
  const installed = readManifest(root)?.installed;
  const mayLack = hasUpstreamLayout(root) && installed !== 'drives' && installed !== 'shards';
  const home = folderHome(root, geometry);
  const missing = (mayLack ? [...everyExpert(geometry)] : [])
    .map(([layer, expert]) => ({ layer, expert, uses: usage[expertIndex(geometry, layer, expert)] }))
    .filter(({ layer, expert, uses }) => uses > 0 && !home.find(layer, expert))
    .sort((a, b) => b.uses - a.uses);
  return { root, config, geometry, missing, totalUses: sum([...usage]) };
}

export interface WarmOptions {
  readonly workers: number;
  readonly onWarning: (message: string) => void;
  readonly onProgress: (done: number, total: number) => void;
}

function streamManifest(root: string): InstallManifest {
  const manifest = readManifest(root);
  if (manifest?.installed === 'stream') return manifest;
  throw new UserError(`${root} is not set up for streaming; run: deltafin setup --stream --model-root "${root}"`);
}

/** Fetches the first `count` missing experts, or as many as the budget allows, and returns them. */
export async function warm(plan: WarmPlan, count: number, options: WarmOptions): Promise<RankedExpert[]> {
  const { root, config, geometry } = plan;
  const asked = plan.missing.slice(0, count);
  if (asked.length === 0) return [];
  const manifest = streamManifest(root);
  const kept = new KeptExperts(root, geometry, manifest.keepBytes ?? 0);
  const chosen = asked.slice(0, kept.room);
  if (chosen.length < asked.length) {
    options.onWarning(`there is room to keep ${chosen.length} more experts; "setup --stream --keep-gb N" sets it`);
  }
  const located = await locateRemoteExperts(root, manifest, config);
  await new KeptShards(root, config, manifest, located, kept.folder).forgetIncomplete();
  const wanted = chosen.map(({ layer, expert }) => located[expertIndex(geometry, layer, expert)]);
  const hub = new HubClient(hubEndpoint(manifest.endpoint), options.onWarning);
  const downloads = manifest.files.map((file): Download => {
    const missing = wanted
      .filter(({ shard }) => shard === file)
      .sort((a, b) => a.offset - b.offset)
      .map((part) => ({
        ...part,
        write: (bytes: Uint8Array) => kept.keep(part.layer, part.expert, [bytes]),
      }));
    const begun = { missing, wantedBytes: missing.length * geometry.expertBytes, finish: () => Promise.resolve() };
    return { file, url: fileUrl(hub.endpoint, manifest, file.name), begin: () => Promise.resolve(begun) };
  });
  let done = 0;
  const onStored = (bytes: number): void => options.onProgress((done += bytes), chosen.length * geometry.expertBytes);
  try {
    await transfer(hub, downloads, { workers: options.workers, chunkBytes: geometry.expertBytes, onStored });
    await withInstallLock(root, () =>
      mendKeptShards(root, streamManifest(root), config, { hub, workers: options.workers }),
    );
  } catch (error) {
    throw explainWriteFault(error, root);
  } finally {
    await hub.close();
  }
  return chosen;
}

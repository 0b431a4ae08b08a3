// The summary that `setup` prints before it starts: what goes where, the room there, and the speed to expect.
import { join } from 'node:path';
import { expertGeometry } from '../../model/expert-geometry.js';
import { RESIDENT_FOLDER } from '../../model/layout.js';
import type { K3Config } from '../../model/types.js';
import { formatBytes, formatDuration, sum, twoDigits } from '../../support/units.js';
import { describePlan } from '../../placement/planner/describe.js';
import { predictionLines } from '../prediction/describe.js';
import type { GivenSizes } from '../prediction/hardware.js';
import { predictForPlan } from './plan-prediction.js';
import { describeSpineShares } from './spine-shares.js';
import { drafterFolder } from './drafters.js';
import { isVisionShard } from '../releases/kimi-k3.js';
import { pinnedWithConfig } from '../releases/pinned.js';
import { isShard, type ReleaseFile } from './manifest.js';
import type { DownloadPlan, SetupPlan } from './setup-plan.js';
import { expertsFolder } from '../stream/install.js';

const GIGABIT = 1e9 / 8;
const TYPICAL_SSD = 7e9;

type Row = readonly [what: string, bytes: number, where: string];

const exactly = (bytes: number): string => `${formatBytes(bytes)} (${bytes.toLocaleString('en')} bytes)`;
const bytesOf = (files: readonly ReleaseFile[]): number => sum(files.map((file) => file.bytes));

function describeRelease({ release: { repo, revision, files } }: DownloadPlan): string[] {
  const [shards, vision] = [files.filter(isShard), files.filter(isVisionShard)];
  return [
    `${repo} at ${revision.replace(/^([\da-f]{8})[\da-f]{32}$/, '$1')}: ${shards.length} shards, ${exactly(bytesOf(shards))}.`,
    ...(vision.length > 0
      ? [`Only images need its ${vision.length} vision shards, ${exactly(bytesOf(vision))}, which are fetched last.`]
      : []),
  ];
}

function modelRows(root: string, { layout, wantedBytes, expertBytes, keepBytes = 0 }: DownloadPlan): Row[] {
  if (layout === 'shards') return [['shards', wantedBytes, root]];
  const spine: Row = [
    'spine',
    layout === 'stream' ? wantedBytes : wantedBytes - expertBytes,
    join(root, RESIDENT_FOLDER),
  ];
  if (layout === 'stream')
    return [spine, ['experts', Math.min(keepBytes, expertBytes), `${expertsFolder(root)} (at most, on demand)`]];
  return [spine, ['experts', expertBytes, layout === 'drives' ? 'the drives below' : expertsFolder(root)]];
}

function describeSpeed(config: K3Config, download: DownloadPlan | undefined): string {
  const plan = download?.placement;
  if (plan) return ['', describePlan(plan).trimEnd(), ...describeSpineShares(plan, config)].join('\n');
  const { layers, perToken, expertBytes } = expertGeometry(config);
  const tokenBytes = layers * perToken * expertBytes;
  const speed =
    download?.layout === 'stream'
      ? `expect ${formatDuration(tokenBytes / GIGABIT)} a token at 1 Gbit/s, until they are on disk`
      : `one SSD of 7 GB/s allows ${twoDigits(TYPICAL_SSD / tokenBytes)} tokens/s from expert reads alone, with no cache`;
  return `A token reads ${formatBytes(tokenBytes)} of experts: ${speed}.`;
}

export function describeSetup({ root, config, drafters, download }: SetupPlan): string {
  const rows: Row[] = [
    ...(download ? modelRows(root, download) : []),
    // Another model's drafters are of a size that only the hub knows.
    ...(pinnedWithConfig(config) ? drafters : []).map((drafter): Row => [
      drafter.name,
      drafter.weights.bytes,
      drafterFolder(drafter, root, download !== undefined),
    ]),
  ];
  const table = rows.map(([what, bytes, where]) => `  ${what.padEnd(11)}${formatBytes(bytes).padStart(8)}  ${where}`);
  const room = download && [
    `${root} needs ${formatBytes(download.neededBytes)} more, and has ${formatBytes(download.freeBytes)} free.`,
    `The model's ${formatBytes(download.wantedBytes)} take ${formatDuration(download.wantedBytes / GIGABIT)} at 1 Gbit/s.`,
  ];
  return [
    ...(download ? describeRelease(download) : [`${root} holds the whole model, which is used as it is.`]),
    ...(table.length > 0 ? ['', ...table, ''] : []),
    ...(room ?? []),
    describeSpeed(config, download),
  ].join('\n');
}

export async function describeExpectedSpeed({ config, download }: SetupPlan, sizes: GivenSizes): Promise<string> {
  const lines = predictionLines(await predictForPlan(config, download?.placement, sizes));
  return ['', ...(download?.layout === 'stream' ? ['Once the experts are on disk:'] : []), ...lines].join('\n');
}

export function describeShortage({ root, download }: SetupPlan): string | undefined {
  if (!download || download.neededBytes <= download.freeBytes) return undefined;
  const isWhole = download.layout === 'shards' || download.layout === 'experts';
  const fix = isWhole
    ? 'give another --model-root, add drives with --drive, or use --stream'
    : 'give another --model-root';
  return `${root} lacks ${formatBytes(download.neededBytes - download.freeBytes)} of room; ${fix}`;
}

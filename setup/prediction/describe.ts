// A prediction in words.
import { formatBytes, formatDuration, formatRate, twoDigits } from '../../support/units.js';
import type { Bottleneck } from './cost.js';
import type { Prediction } from './prediction.js';

const BOTTLENECKS: Readonly<Record<Bottleneck, string>> = {
  expert_reads: 'reading experts from the drives',
  spine_reads: 'reading the part of the spine that memory cannot hold',
  expert_uploads: 'uploading experts to the GPU',
  spine_uploads: 'uploading the part of the spine that VRAM cannot hold',
  compute: 'the work between a layer’s reads and the next',
};

/** Names a figure once if all GPUs have it. */
const ofEach = (figures: readonly string[]): string =>
  figures.length > 1 && new Set(figures).size === 1 ? `${figures[0]} each` : figures.join(' + ');

function gpuText({ device, gpus, rates }: Prediction['machine']): string {
  if (device !== 'cuda') return device === 'metal' ? 'an Apple GPU' : 'no GPU';
  const sizes = ofEach(gpus.map(({ vram_bytes }) => formatBytes(vram_bytes)));
  const links = `(uploads at ${ofEach(gpus.map(({ upload_rate }) => formatRate(upload_rate)))}, ${rates})`;
  return gpus.length > 1 ? `${gpus.length} GPUs of ${sizes} ${links}` : `${sizes} of VRAM ${links}`;
}

const machineText = (machine: Prediction['machine']): string =>
  `${formatBytes(machine.ram_bytes)} of RAM, ${gpuText(machine)} and ${formatRate(machine.drives_rate)} of drives`;

export function predictionLines({ machine, speed, refusal, upgrade }: Prediction): string[] {
  const expected = speed
    ? [
        `Decode: about ${twoDigits(speed.tokens_per_second)} tokens/s before drafts, bound by ${BOTTLENECKS[speed.bottleneck]}.`,
        `First token of a ${speed.prompt_tokens}-token prompt: about ${formatDuration(speed.first_token_seconds)}.`,
        `Context: ${speed.context.toLocaleString('en')} positions.`,
        ...(speed.gpus_used < machine.gpus.length ? [`GPUs used: ${speed.gpus_used}, since more would not help.`] : []),
      ]
    : [`The model does not run: ${refusal ?? ''}.`];
  const advice = upgrade
    ? `Best upgrade: ${upgrade.change}, for about ${twoDigits(upgrade.tokens_per_second)} tokens/s.`
    : 'Neither one more drive or GPU nor twice the memory would gain much.';
  return [`Predicted for ${machineText(machine)}:`, ...[...expected, advice].map((line) => `  ${line}`)];
}

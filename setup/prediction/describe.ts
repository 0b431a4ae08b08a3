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

function machineText({
  device,
  ram_bytes,
  vram_bytes,
  drives_rate,
  upload_rate,
  rates,
}: Prediction['machine']): string {
  const link = upload_rate === null ? '' : ` (uploads at ${formatRate(upload_rate)}, ${rates})`;
  const gpu = { cuda: `${formatBytes(vram_bytes)} of VRAM${link}`, metal: 'an Apple GPU', cpu: 'no GPU' }[device];
  return `${formatBytes(ram_bytes)} of RAM, ${gpu} and ${formatRate(drives_rate)} of drives`;
}

export function predictionLines({ machine, speed, refusal, upgrade }: Prediction): string[] {
  const expected = speed
    ? [
        `Decode: about ${twoDigits(speed.tokens_per_second)} tokens/s before drafts, bound by ${BOTTLENECKS[speed.bottleneck]}.`,
        `First token of a ${speed.prompt_tokens}-token prompt: about ${formatDuration(speed.first_token_seconds)}.`,
        `Context: ${speed.context.toLocaleString('en')} positions.`,
      ]
    : [`The model does not run: ${refusal ?? ''}.`];
  const advice = upgrade
    ? `Best upgrade: ${upgrade.change}, for about ${twoDigits(upgrade.tokens_per_second)} tokens/s.`
    : 'Neither one more drive nor twice the memory would gain much.';
  return [`Predicted for ${machineText(machine)}:`, ...[...expected, advice].map((line) => `  ${line}`)];
}

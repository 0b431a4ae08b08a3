// The metrics that have a value for each device. The whole engine's metrics stay the sums of these.
import type { SpineTraffic } from '../coordinator/memory/residency.js';
import type { DeviceUsage } from '../coordinator/status.js';
import { deviceNames, type ObservedEngine } from './observed-engine.js';
import type { Labels, PolledMetric } from './polled-metrics.js';

type Sample = readonly [Labels, number];

const TOTALS: readonly (readonly [string, keyof DeviceUsage, string])[] = [
  ['pass_seconds', 'passSeconds', 'Time that passes have spent on the device, their waits for reads included.'],
  ['hand_overs', 'handOvers', 'Times that the device took a pass over from another.'],
  ['hand_over_bytes', 'handOverBytes', 'Bytes that came to the device with those passes.'],
];

export const spineStages = ({ bytes: computed, uploadedBytes: uploaded, readBytes: read }: SpineTraffic): Sample[] =>
  Object.entries({ computed, uploaded, read }).map(([stage, bytes]) => [{ stage }, bytes]);

export function deviceMetrics(engine: ObservedEngine): PolledMetric[] {
  const names = deviceNames(engine);
  const metric = (name: string, help: string, labels: string[], read: (index: number) => Sample[]): PolledMetric => ({
    name: `deltafin_device_${name}`,
    help,
    labelNames: ['device', ...labels],
    read: () =>
      names.flatMap((device, index) => read(index).map(([own, value]): Sample => [{ device, ...own }, value])),
  });
  return [
    ...TOTALS.map(([name, field, help]) =>
      metric(`${name}_total`, help, [], (index) => [[{}, engine.status().devices[index][field]]]),
    ),
    metric('layers', 'The layers that the device computes.', ['description'], (index) => {
      const { description, layers } = engine.info.devices[index];
      return [[{ description }, layers.length]];
    }),
    metric('planned_vram_bytes', 'The memory plan of a GPU with memory of its own.', ['use'], (index) =>
      engine
        .status()
        .memory.filter(({ tier, device = 0 }) => tier === 'vram' && device === index)
        .map(({ use, bytes }) => [{ use }, bytes]),
    ),
    metric('spine_pass_bytes', 'The device’s part of the spine’s bytes in each pass.', ['stage'], (index) =>
      spineStages(engine.status().devices[index].spine),
    ),
  ];
}

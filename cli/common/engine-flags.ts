// The flags that every command which opens the engine shares.
import { InvalidArgumentError, type Command } from 'commander';
import type { DeviceChoice, EngineOptions } from '../../coordinator/types.js';
import { deviceName, parseDevices } from '../../gpu-worker/backend/device-names.js';
import { messageOf } from '../../support/errors.js';
import { collect, integerIn, numberIn, oneOf } from './arguments.js';
import { warn } from './terminal.js';

export interface EngineFlags extends Pick<
  EngineOptions,
  | 'modelRoot'
  | 'device'
  | 'threads'
  | 'placement'
  | 'spine'
  | 'packSpine'
  | 'ramGb'
  | 'vramGb'
  | 'cacheGb'
  | 'context'
  | 'imageMaxTokens'
  | 'draft'
  | 'draftModel'
  | 'draftWidth'
  | 'routerTrace'
> {
  readonly drive?: readonly string[];
  readonly prefetch?: 'on' | 'off';
}

export function parseDevice(text: string): DeviceChoice {
  try {
    const devices = parseDevices(text);
    if (devices.length === 1 && !text.includes(':')) return devices[0].name;
    return (devices.map(deviceName).join(',') || 'auto') as DeviceChoice;
  } catch (error) {
    throw new InvalidArgumentError(`${messageOf(error).replace(/^./, (letter) => letter.toUpperCase())}.`);
  }
}

const parseSpine = (text: string): string => (text === 'auto' ? 'bf16' : oneOf(['bf16', 'int8'])(text));

export function addEngineFlags(command: Command): Command {
  return command
    .option('--model-root <dir>', 'the model (default: DELTAFIN_ROOT, the installed model, or the bundled k3-mini)')
    .option(
      '--device <name>',
      'auto, cpu, cuda, cuda:N, metal, or a list such as cuda:0,cuda:1 (default: auto)',
      parseDevice,
    )
    .option('--threads <n>', 'CPU threads (default: all cores)', integerIn(1, 1024))
    .option('--placement <plan>', 'read experts as this applied plan lays them out')
    .option('--drive <spec>', 'a copy of the experts: PATH_OR_URL[,rate=7.1GB/s][,limit=200MB/s]; repeatable', collect)
    .option('--spine <format>', 'bf16, or int8, which is not weight-exact (default: bf16)', parseSpine)
    .option(
      '--pack-spine <auto|on|off>',
      'pack the spine losslessly, to about 0.71 of its size (default: auto)',
      oneOf(['auto', 'on', 'off']),
    )
    .option('--ram-gb <gb>', 'RAM to stay within (default: what is free)', numberIn(0))
    .option('--vram-gb <gb>', 'GPU memory to stay within (default: what is free)', numberIn(0))
    .option('--cache-gb <gb>', 'memory for cached experts; 0 is off (default: what is left)', numberIn(0))
    .option('--prefetch <on|off>', 'read likely experts a layer ahead (default: on)', oneOf(['on', 'off']))
    .option('--context <n>', 'the most positions of a request (default: from free memory)', integerIn(2))
    .option('--image-max-tokens <n>', 'shrink each image to this many tokens; this changes the answer', integerIn(1))
    .option(
      '--draft <name>',
      'auto, off, ngram, dspark or qwen (default: auto)',
      oneOf(['auto', 'off', 'ngram', 'dspark', 'qwen']),
    )
    .option('--draft-model <dir>', 'a DSpark or Qwen3 checkpoint (default: the installed ones)')
    .option('--draft-width <n>', 'force this many drafts a round', integerIn(0, 255))
    .option('--router-trace <file>', 'append each layer’s chosen experts to this file');
}

export function engineOptions(flags: EngineFlags): EngineOptions {
  return { ...flags, drives: flags.drive, prefetch: flags.prefetch !== 'off', onWarning: warn };
}

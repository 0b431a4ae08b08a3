// Checks a library caller's options as the command line's parsers check flags.
import { parseDevices } from '../gpu-worker/backend/device-names.js';
import { checkEach, matching, numberFrom, ofType, wholeNumberFrom, type Check } from './checks.js';
import type { EngineOptions } from './types.js';

const deviceList: Check = (name, value) => {
  ofType('a string')(name, value);
  if (typeof value === 'string') parseDevices(value);
};

export const ENGINE_OPTIONS: Readonly<Record<keyof EngineOptions, Check>> = {
  modelRoot: ofType('a string'),
  device: deviceList,
  threads: wholeNumberFrom(1, 1024),
  placement: ofType('a string'),
  drives: ofType('a list of strings'),
  spine: matching(/bf16|int8/),
  packSpine: matching(/auto|on|off/),
  ramGb: numberFrom(0),
  vramGb: numberFrom(0),
  cacheGb: numberFrom(0),
  prefetch: ofType('true or false'),
  context: wholeNumberFrom(2),
  imageMaxTokens: wholeNumberFrom(1),
  draft: matching(/auto|off|ngram|dspark|qwen/),
  draftModel: ofType('a string'),
  draftWidth: wholeNumberFrom(0, 255),
  parallel: wholeNumberFrom(1, 1024),
  throughput: ofType('true or false'),
  reuseState: ofType('true or false'),
  stateDir: ofType('a string'),
  stateDirGb: numberFrom(0),
  routerTrace: ofType('a string'),
  onWarning: ofType('a function'),
  onLoadProgress: ofType('a function'),
  onPackProgress: ofType('a function'),
};

export const checkOptions = (options: EngineOptions): void => checkEach(options, ENGINE_OPTIONS);

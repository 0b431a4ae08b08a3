// A model with few and packable experts, and a user who installs it on drives from a hub on loopback.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { writeSyntheticCheckpoint } from '../../bench/synth/checkpoint.js';
import { openCheckpoint } from '../../model/checkpoint.js';
import { expertGeometry } from '../../model/expert-geometry.js';
import { sharedRunJson } from './engine.js';
import { ANY_MACHINE } from './placement-commands.js';
import { driveOf } from './placement.js';
import { scratchFolder } from './product.js';
import { inProcessUserOf, startHub, succeeded } from './setup.js';

export const MODEL = scratchFolder();
const overrides = { routed_expert_hidden_size: 1024, moe_intermediate_size: 512, num_experts_per_token: 2 };
await writeSyntheticCheckpoint({ out: MODEL, layers: 3, experts: 3, vocab: 512, narrow: true, overrides });
export const original = await openCheckpoint(MODEL);
export const geometry = expertGeometry(original.config);

const answerOf = async (root, ...flags) => {
  const request = ['--prompt-ids', '1,2,3,4,5,6', '--max-new', '3', '--logprobs', '5', '--device', 'cpu'];
  return (await sharedRunJson(['--model-root', root, ...request, ...flags])).top_logprobs;
};
let reference;

/** The model in `root` gives the same log-probabilities, to the bit, as its shards do. */
export async function expectSameAnswer(root, ...flags) {
  reference ??= await answerOf(MODEL);
  expect(reference.flat()).toHaveLength(15);
  expect(await answerOf(root, ...flags)).toEqual(reference);
}

export const dataBytes = (folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => /L\d+\.\d+\.blocks/.test(name))
    .reduce((total, name) => total + statSync(join(folder, name)).size, 0);

/** `drives({ a: 0.5 })` gives the flags for a drive `a` in the user's folder, with room for half of the raw experts. */
export async function driveUser(behaviour = {}) {
  const hub = await startHub(behaviour, { 'test/small': MODEL });
  const user = inProcessUserOf(hub);
  const setupArgs = ['setup', '--repo', 'test/small', '--model-root', user.root];
  const drive = (name) => join(user.folder, name);
  return {
    ...user,
    hub,
    setupArgs,
    drive,
    planFile: join(user.root, 'deltafin-plan.json'),
    drives: (shares) =>
      Object.entries(shares).flatMap(([name, share]) => ['--drive', driveOf(geometry, share, drive(name))]),
    setup: (...args) => succeeded(user.run(...setupArgs, ...args)),
    placement: (...args) => succeeded(user.run('placement', ...args, ...(args[0] === 'plan' ? ANY_MACHINE : []))),
  };
}

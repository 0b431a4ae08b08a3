// A device that is lost, a damaged expert and a request that leaves, on three devices.
import { readFileSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { openCheckpoint } from '../../../model/checkpoint.js';
import { applyPlan, dataFilesOf } from '../../helpers/drives.js';
import { inProduct, randomIds } from '../../helpers/engine.js';
import { K3_ODD, readVectors } from '../../helpers/product.js';
import { inProductOn, KINDS } from './arms.js';

const [VECTOR] = readVectors('k3-odd');
const IDS = VECTOR.greedy_ids.slice(0, 3);

/** Which device is lost, just before which call to it. */
const LOSSES = [
  [1, 'beginPass'],
  [1, 'receive'],
  [1, 'applyExperts'],
  [0, 'send'],
  [2, 'leavePass'],
  [0, 'finishPass'],
  [2, 'commit'],
];

async function meetFaults({ input, load, withEngine, collect }) {
  const { prototype } = (await load('coordinator/devices/devices.js')).Devices;
  const { load: loadOnto } = prototype;
  let gpus;
  prototype.load = function (...model) {
    ({ gpus } = this);
    return loadOnto.apply(this, model);
  };
  function before(device, method, act) {
    const { k3 } = gpus[device];
    gpus[device].k3 = new Proxy(k3, {
      get: (_, name) => (name === method && ((gpus[device].k3 = k3), act()), k3[name]),
    });
  }
  // Closing a device destroys all that was on it, as a reset would.
  const lose = (device) => void gpus[device].device.unload();

  const warnings = [];
  const options = { ...input.options, device: Array(3).fill(input.name).join() };
  return withEngine({ ...options, onWarning: (warning) => warnings.push(warning) }, async (engine) => {
    const answer = (more) =>
      collect(engine.generate({ promptIds: input.promptIds, maxNew: 3, ...more })).then(
        (tokens) => tokens.map(({ id }) => id),
        (error) => error.message,
      );
    function leavingBefore(device, method, more) {
      const stop = new AbortController();
      before(device, method, () => stop.abort(new Error('left')));
      return answer({ ...more, signal: stop.signal });
    }

    const damage = [await leavingBefore(2, 'attendAndRoute'), await answer()];
    const leaving = await Promise.all([leavingBefore(1, 'receive', { promptIds: input.longIds }), answer()]);
    const losses = [];
    for (const [device, method] of input.losses) {
      before(device, method, () => lose(device));
      losses.push([...(await Promise.all([answer(), answer()])), await answer()]);
    }
    lose(1);
    const whileIdle = await answer();
    return { damage, leaving, losses, whileIdle, warnings, layers: engine.info.devices[1].layers, ...engine.status() };
  });
}

describe.each(KINDS)('on %s', (kind) => {
  const DAMAGED_LAYER = 3;
  let result;
  beforeAll(async () => {
    const [folder] = (await applyPlan(await openCheckpoint(K3_ODD), { count: 1 })).folders;
    for (const file of dataFilesOf(folder).filter((file) => basename(file).startsWith(`L${DAMAGED_LAYER}.`)))
      writeFileSync(file, readFileSync(file).fill(1));
    result = await inProductOn(kind, meetFaults, {
      options: { modelRoot: K3_ODD, drives: [folder], context: 128, parallel: 2, reuseState: true },
      promptIds: VECTOR.prompt_ids,
      longIds: randomIds(40),
      losses: LOSSES,
    });
  }, 300_000);

  test('a damaged expert on a later device is computed again, also if the pass that cached it was abandoned', () => {
    expect(result.layers).toContain(DAMAGED_LAYER);
    expect(result.damage).toEqual(['left', IDS]);
    expect(result.warnings.filter((warning) => warning.includes('computing again'))).toHaveLength(1);
  });

  test('a request that leaves during a hand-over does not disturb its neighbour', () => {
    expect(result.leaving).toEqual(['left', IDS]);
  });

  test.each(LOSSES.map((loss, at) => [...loss, at]))(
    'when device %i is lost before %s, the requests in progress fail and the next is answered',
    (_, __, at) => expect(result.losses[at]).toEqual(['the model is not loaded', 'the model is not loaded', IDS]),
  );

  test('a device that is lost while idle is loaded again for the next request, and nothing stays held', () => {
    expect([result.whileIdle, result.problem, result.slots.busy]).toEqual([IDS, undefined, 0]);
  });
});

test('the library refuses a list that it cannot run, in one line, and lets the process end', async () => {
  const refusals = await inProduct(async ({ load }) => {
    const { openModel } = await load('index.js');
    const refusalOf = (device) => openModel({ device }).catch(({ name, message }) => `${name}: ${message}`);
    return [await refusalOf('cpu,cpu'), await refusalOf('cuda:0,,cuda:1'), await refusalOf(['cuda:0'])];
  });
  expect(refusals).toEqual([
    expect.stringMatching(/^UserError: .*memory of (its|their) own.*$/),
    expect.stringMatching(/^UserError: .*is empty.*$/),
    expect.stringMatching(/^UserError: device must be a string.*$/),
  ]);
});

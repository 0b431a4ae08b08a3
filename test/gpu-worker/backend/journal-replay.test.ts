// The replay of many sequences' journals at once, against a replay of each.
import { afterAll, expect, test } from '@jest/globals';
import { Arena } from '../../../gpu-worker/backend/arena.js';
import { Operations } from '../../../gpu-worker/backend/operations.js';
import { Random } from '../../../gpu-worker/conformance/grid.js';
import { CONV_TAPS } from '../../../gpu-worker/models/k3/core-weights.js';
import { journalReplayer, replayJournal } from '../../../gpu-worker/models/k3/kda.js';
import { kdaInputFloats } from '../../../gpu-worker/models/k3/state-shape.js';
import { open } from '../../helpers/cpu.js';

const config = { kda: { heads: 2, headSize: 32, convWidth: 4, gateLowerBound: -5 } };
const [WIDTH, INPUTS] = [64, kdaInputFloats(config)];
const ROW_BYTES = 4 * (INPUTS + 4 * WIDTH);
const ACCEPTED = [3, 1, 8, 2, 5];

const backend = open();
afterAll(() => backend.close());

/** The states after `replay(layer, journals)` in an arena with room for `rows` rows, and how many scans it took. */
function replayed(rows, replay) {
  const [random, kept] = [new Random('journals'), new Operations(backend, new Arena(backend, 1 << 20))];
  const upload = (count, cols) => kept.upload(new Float32Array(random.grid([count, 1, cols]).values), count);
  const vectors = {
    [CONV_TAPS]: upload(3 * WIDTH, 4),
    'self_attn.dt_bias': upload(1, WIDTH),
    'self_attn.A_log': upload(1, 2),
  };
  const journals = ACCEPTED.map((count) => ({ memory: upload(1, WIDTH * (32 + 9)), inputs: upload(count, INPUTS) }));
  const ops = new Operations(backend, new Arena(backend, rows * ROW_BYTES + 768));
  let scans = 0;
  const { deltaScanRuns } = backend;
  backend.deltaScanRuns = (...args) => (scans++, deltaScanRuns.apply(backend, args));
  replay({ ops, config, core: { vector: (name) => vectors[name] } }, journals);
  backend.deltaScanRuns = deltaScanRuns;
  return { scans, states: journals.map(({ memory }) => [...kept.download(memory)]) };
}

test.each([
  [19, 1],
  [50, 1],
  [6, 4],
  [1, 19],
])('with room for %i of the 19 rows it takes %i scans, and changes no bit', (room, scans) => {
  const alone = replayed(8, (layer, all) => all.forEach(({ memory, inputs }) => replayJournal(layer, memory, inputs)));
  expect(alone.states).not.toEqual(replayed(1, () => {}).states);
  expect(replayed(room, (layer, all) => journalReplayer([layer])(0, all))).toEqual({ scans, states: alone.states });
});

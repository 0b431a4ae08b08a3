// Random sequences of commands and mishaps. No command may cost a block its last sound copy, and a run reads the right
// values or fails in words. DELTAFIN_SEQUENCES=0-1999 runs those seeds in place of the usual dozen.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { expect, jest, test } from '@jest/globals';
import fc from 'fast-check';
import { disk } from '../../support/durable.js';

const room = await import('../../support/disk-space.js');
let freeBytes = Infinity;
jest.unstable_mockModule('../../support/disk-space.js', () => ({ ...room, freeBytes: () => freeBytes }));
const { BLOCK_COUNT, COPY, GEOMETRY, World } = await import('../helpers/placement-world.js');

const [FIRST, LAST] = (process.env.DELTAFIN_SEQUENCES ?? '30-41').split('-').map(Number);
const STEPS = 10;

class Killed extends Error {}
const diskIsFull = () => Object.assign(new Error('no space left on device'), { code: 'ENOSPC', syscall: 'write' });

/** After `calls` more changes to the disk, the process dies or the disk is full. The write that fails is torn. */
let fault;
const real = { ...disk };
for (const name of Object.keys(real)) {
  disk[name] = async (...args) => {
    const isStopped = fault && (fault.kind === 'kill' || name === 'write') && fault.calls-- <= 0;
    if (!isStopped) return name === 'sync' ? undefined : real[name](...args);
    if (name === 'write' && !fault.hasStruck) {
      fault.hasStruck = true;
      const bytes = Buffer.concat(args[1]);
      await real.write(args[0], [bytes.subarray(0, bytes.length * fault.torn)], args[2]);
    }
    fault.hasStruck = true;
    throw fault.kind === 'kill' ? new Killed() : diskIsFull();
  };
}

const share = fc.constantFrom(0, 0, 0.25, 0.4, 0.55, 0.8, 1.1, 1.1);
const encoding = fc.constantFrom('raw', 'scale4', 'packed', 'packed', 'kept');
const layout = fc.record({
  shares: fc
    .tuple(share, share, share, share, fc.constantFrom(0, 0, 0, 1))
    .filter((shares) => shares.slice(0, COPY).reduce((a, b) => a + b) + shares[COPY] / 2 > 1.1),
  survive: fc.constantFrom(0, 0, 0, 1),
  fresh: fc.boolean(),
  encoding,
});
const firstLayout = fc.record({
  shares: fc.constantFrom([0.6, 0.6], [1.1, 1.1], [0.8, 0.8, 0.8], [1.1, 1.1, 1.1], [1.1]),
  encoding,
});
const fraction = fc.nat(9999).map((value) => value / 10_000);
const oneIn = (count) => fc.nat(count - 1).map((roll) => roll === 0);
const circumstances = {
  fault: fc.option(fc.record({ kind: fc.constantFrom('kill', 'kill', 'full'), when: fraction, torn: fraction }), {
    freq: 2,
  }),
  isTight: oneIn(3),
  hasBackup: oneIn(3),
};
const stepOf = (weight, kind, fields) => ({ weight, arbitrary: fc.record({ kind: fc.constant(kind), ...fields }) });
const step = fc.oneof(
  stepOf(1, 'plan', { layout }),
  stepOf(5, 'plan and apply', { layout, ...circumstances }),
  stepOf(3, 'apply', circumstances),
  stepOf(1, 'verify', { ofCurrent: fc.boolean() }),
  stepOf(3, 'repair', { ofCurrent: fc.boolean(), ...circumstances }),
  stepOf(2, 'mount or unmount', { drive: fc.nat(COPY) }),
  stepOf(5, 'damage', {
    target: fc.constantFrom('.blocks', '.blocks', '.index', '.index', 'store.json'),
    how: fc.constantFrom('flip', 'flip', 'flip', 'flip near the start', 'cut', 'remove'),
    which: fraction,
    where: fraction,
    bit: fc.nat(7),
  }),
);
const sequence = fc.noBias(fc.tuple(firstLayout, fc.array(step, { minLength: STEPS, maxLength: STEPS })));

function damage(world, { target, how, which, where, bit }) {
  const files = world.files(new RegExp(`${target}$`));
  const file = files[Math.floor(which * files.length)];
  if (!file) return;
  if (how === 'remove') return rmSync(file);
  const bytes = readFileSync(file);
  const at = Math.floor(where * (how === 'flip near the start' ? Math.min(96, bytes.length) : bytes.length));
  bytes[at] ^= 1 << bit;
  writeFileSync(file, how === 'cut' ? bytes.subarray(0, at) : bytes);
}

/** Returns how the command ended. Any error but a refusal in words, or the kill itself, fails the test. */
async function endOf(command) {
  try {
    await command();
    return 'done';
  } catch (error) {
    if (fault?.hasStruck && fault.kind === 'kill') return 'killed';
    if (error.name !== 'UserError') throw error;
    return fault?.hasStruck ? 'full' : 'refused';
  }
}

async function perform(world, { kind, layout, ofCurrent, fault: planned, isTight, hasBackup }) {
  if (layout) {
    const end = await endOf(() => world.plan(layout));
    if (kind === 'plan' || end !== 'done') return `plan ${end}`;
  }
  fault = planned && {
    ...planned,
    calls: Math.floor((planned.when * (planned.kind === 'kill' ? 130 : 45)) / (kind === 'repair' ? 6 : 1)),
  };
  freeBytes = isTight ? 51 * 4 * GEOMETRY.blockBytes * 1.3 : Infinity;
  const name = kind.replace('plan and ', '');
  const command = () =>
    name === 'apply' ? world.apply({ hasBackup }) : world.verify({ repair: name === 'repair', ofCurrent, hasBackup });
  try {
    return `${name} ${await endOf(command)}`;
  } finally {
    [fault, freeBytes] = [undefined, Infinity];
  }
}

async function play(seed, tally) {
  const [[first, steps]] = fc.sample(sequence, { seed, numRuns: 1 });
  const world = new World();
  await world.install(first);
  let isUnharmed = true;
  for (const [at, step] of steps.entries()) {
    const place = `seed ${seed}, step ${at}`;
    if (step.kind === 'damage' || step.kind === 'mount or unmount') {
      if (step.kind === 'damage') damage(world, step);
      else world.toggleMount(step.drive);
      isUnharmed = false;
    } else {
      // A command cannot touch a drive that is not mounted, so to hold this of the mounted ones is to hold it of all.
      const before = world.survey();
      const end = await perform(world, step).catch((cause) => Promise.reject(new Error(place, { cause })));
      const after = world.survey();
      const lost = ['indexed', 'present'].flatMap((sense) =>
        [...before[sense]].filter((name) => !after[sense].has(name)),
      );
      expect({ place, end, lost }).toEqual({ place, end, lost: [] });
      if (end === 'repair done' || (end === 'apply done' && isUnharmed)) {
        expect({ place, end, isFaulty: await world.verify(step) }).toEqual({ place, end, isFaulty: false });
      }
      tally[end] = (tally[end] ?? 0) + 1;
    }
    let readable = 0;
    await endOf(async () => (readable = await world.run()));
    if (isUnharmed) expect({ place, readable }).toEqual({ place, readable: BLOCK_COUNT });
    const outcome = readable === BLOCK_COUNT ? 'run whole' : 'run failed';
    tally[outcome] = (tally[outcome] ?? 0) + 1;
  }
  world.remove();
}

test(
  `sequences ${FIRST} to ${LAST} lose no block, and every run reads the right values`,
  async () => {
    const tally = {};
    for (let seed = FIRST; seed <= LAST; seed++) await play(seed, tally);
    expect(Object.keys(tally)).toEqual(
      expect.arrayContaining(['apply done', 'apply killed', 'apply refused', 'repair done']),
    );
    if (process.env.DELTAFIN_SEQUENCES) console.log(JSON.stringify(tally));
  },
  120_000 + 5000 * (LAST - FIRST),
);

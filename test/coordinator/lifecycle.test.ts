// Aborting, failing and closing, through the library and the engine.
import { expect, test } from '@jest/globals';
import { copyModel, inProduct, inSharedProduct, randomIds } from '../helpers/engine.js';
import { K3_ODD, readVectors } from '../helpers/product.js';

const [FIRST] = readVectors('k3-odd');

test('the library answers a chat, aborts, goes on, and closes', async () => {
  const result = await inSharedProduct(async ({ load, collect }) => {
    const model = await (await load('index.js')).openModel({ onWarning: () => {} });
    const messages = [{ role: 'user', content: 'What is the capital of Peru?' }];
    const stop = new AbortController();
    let seen = 0;
    const aborted = await (async () => {
      for await (const token of model.generate({ prompt: 'Once upon a time', signal: stop.signal })) {
        if (token.text !== '' && ++seen === 2) stop.abort(new Error('enough'));
      }
    })().catch((error) => error.message);
    const tokens = await collect(model.generate({ messages, reasoningEffort: 'none' }));
    const refused = await collect(model.generate({ prompt: [5000] })).catch((error) => error.message);
    await model.close();
    const closed = await collect(model.generate({ prompt: [1] })).catch((error) => error.message);
    return {
      aborted,
      seen,
      refused,
      closed,
      text: tokens.map(({ text }) => text).join(''),
      end: tokens.at(-1).finishReason,
    };
  });
  expect(result).toEqual({
    aborted: 'enough',
    seen: 2,
    refused: expect.stringContaining('5000 is out of range'),
    closed: 'the engine is closed',
    text: 'The capital of Peru is Lima.',
    end: 'stop',
  });
});

test.each([1, 2])('a request that leaves mid-prefill is gone within a layer, with %i in the pass', async (parallel) => {
  const result = await inSharedProduct(
    ({ input, withEngine, collect }) =>
      withEngine(input.options, async (engine) => {
        const stop = new AbortController();
        const wideLayers = [];
        engine.events.on('layer', ({ layer, rows }) => {
          if (rows > 100) wideLayers.push(layer);
          if (layer === 2) setImmediate(() => stop.abort(new Error('left')));
        });
        const [left, stayed] = await Promise.all([
          collect(engine.generate({ promptIds: input.long, signal: stop.signal })).catch((error) => error.message),
          collect(engine.generate({ promptIds: input.short, maxNew: 4 })),
        ]);
        return { left, ids: stayed.map(({ id }) => id), wideLayers, busy: engine.status().slots.busy };
      }),
    {
      options: { modelRoot: K3_ODD, parallel, drives: [`${K3_ODD},limit=2MB/s`] },
      long: randomIds(200),
      short: FIRST.prompt_ids,
    },
  );
  expect(result).toMatchObject({ left: 'left', ids: FIRST.greedy_ids.slice(0, 4), busy: 0 });
  expect(Math.max(...result.wideLayers)).toBeLessThanOrEqual(3);
});

test('NaN fails its request, and neither the cache nor a saved state carries it to the next', async () => {
  const result = await inSharedProduct(
    async ({ input, load, withEngine, collect }) => {
      const { readFileSync, writeFileSync } = await import('node:fs');
      const checkpoint = await (await load('model/checkpoint.js')).openCheckpoint(input.modelRoot);
      const { file, offset } = checkpoint.locateExpert(3, 0);
      const sound = readFileSync(file);
      return withEngine({ modelRoot: input.modelRoot, reuseState: true }, async (engine) => {
        const generate = () => collect(engine.generate({ promptIds: input.promptIds, maxNew: 3 }));
        writeFileSync(file, Buffer.from(sound).fill(0xfe, offset), { flag: 'r+' });
        const failure = await generate().catch((error) => error.message);
        writeFileSync(file, sound, { flag: 'r+' });
        return { failure, ids: (await generate()).map(({ id }) => id) };
      });
    },
    { modelRoot: copyModel(K3_ODD), promptIds: readVectors('k3-odd')[2].prompt_ids },
  );
  expect(result).toEqual({
    failure: expect.stringContaining('NaN'),
    ids: readVectors('k3-odd')[2].greedy_ids.slice(0, 3),
  });
});

test('when the device is lost mid-answer, that request fails and the next one reloads the model', async () => {
  const result = await inProduct(
    async ({ input, load, withEngine, collect }) => {
      const { Gpu } = await load('coordinator/gpu.js');
      const { selectBackend } = await load('gpu-worker/backend/select.js');
      const choice = await selectBackend({ onWarning: () => {} });
      let gpu;
      Gpu.prototype.emit = function (...event) {
        gpu = Object(this);
        return Object.getPrototypeOf(Gpu.prototype).emit.apply(this, event);
      };
      return withEngine({ modelRoot: input.modelRoot }, async (engine) => {
        const generate = () => collect(engine.generate({ promptIds: input.promptIds, maxNew: 4 }));
        // Opening the device again destroys all that was on it, as a reset would.
        engine.events.once('layer', () => gpu.device.open(choice));
        const failed = await generate().then(
          () => false,
          () => true,
        );
        const { device } = gpu;
        gpu.device = { unload: device.unload, open: () => Promise.reject(new Error('no such GPU')) };
        await generate().catch(() => (gpu.device = device));
        const { problem } = engine.status();
        const ids = (await generate()).map(({ id }) => id);
        return { failed, ids, busy: engine.status().slots.busy, problems: [problem, engine.status().problem] };
      });
    },
    { modelRoot: K3_ODD, promptIds: FIRST.prompt_ids },
  );
  expect(result).toEqual({
    failed: true,
    ids: FIRST.greedy_ids.slice(0, 4),
    busy: 0,
    problems: [expect.stringMatching(/could not be opened again \(no such GPU\)/), null],
  });
});

test('close() while requests are being admitted fails them all at once', async () => {
  const outcomes = await inSharedProduct(
    ({ input, withEngine, collect }) =>
      withEngine({ modelRoot: input.modelRoot, parallel: 2 }, async (engine) => {
        const generate = () => collect(engine.generate({ promptIds: input.promptIds, maxNew: 4 }));
        const outcomes = [generate(), generate()].map((tokens) => tokens.catch((error) => error.message));
        while (engine.status().activeSequences === 0) await new Promise(setImmediate);
        await engine.close();
        return [...(await Promise.all(outcomes)), engine.status().counters.passes, engine.status().problem];
      }),
    { modelRoot: K3_ODD, promptIds: FIRST.prompt_ids },
  );
  expect(outcomes).toEqual(['the engine is closed', 'the engine is closed', 0, 'the engine is closed']);
});

test('every part closes even if one throws, so the process can end', async () => {
  const result = await inProduct(async ({ load, withEngine }) => {
    const { StateStore } = await load('coordinator/saved-state/store.js');
    const { Gpu } = await load('coordinator/gpu.js');
    const { close } = Gpu.prototype;
    let isGpuClosed = false;
    StateStore.prototype.close = () => Promise.reject(new Error('the store failed'));
    Gpu.prototype.close = function () {
      return close.call(this).then(() => (isGpuClosed = true));
    };
    const failure = await withEngine({}, () => {}).catch((error) => error.message);
    if (!isGpuClosed) process.exit(1);
    return failure;
  });
  expect(result).toBe('the store failed');
});

test('the status has a problem while the embedding table is unreadable, and loses it with no new request', async () => {
  const problems = await inSharedProduct(async ({ input: modelRoot, load, withEngine, collect }) => {
    const { renameSync } = await import('node:fs');
    const { spine } = await (await load('setup/open/model-source.js')).openModelSource({ modelRoot }, () => {});
    const { file } = spine.get((await load('model/spine-tensors.js')).EMBEDDING);
    return withEngine({ modelRoot }, async (engine) => {
      renameSync(file, `${file}.moved`);
      await collect(engine.generate({ promptIds: [1], maxNew: 1 })).catch(() => {});
      const { problem } = engine.status();
      renameSync(`${file}.moved`, file);
      return [problem, engine.status().problem];
    });
  }, copyModel(K3_ODD));
  expect(problems).toEqual([expect.stringMatching(/^the embedding table cannot be read: .*safetensors/), null]);
});

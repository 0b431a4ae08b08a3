// Images through the tower and the whole engine. It gives the engine pixels, so only the first step needs sharp.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { ImageEmbeddings } from '../../coordinator/images/image-embeddings.js';
import { loadAddon } from '../../support/addons.js';
import { hasCuda, inSharedProduct } from '../helpers/engine.js';
import { packageWith } from '../helpers/metal.js';
import { K3_MINI, K3_ODD, scratchFolder, testIf } from '../helpers/product.js';
import { onStandIn } from '../helpers/stand-in.js';
import { EMULATED_ADDON, needsEmulation, onEmulation, onLinux } from '../native/metal/emulated.js';
import { expectAnswer, requestOf, rootOf, vectorNamed, VECTORS } from './helpers.js';

const BY_MODEL = ['k3-odd-vision', 'k3-mini-vision'].map((model) => VECTORS.filter((vector) => vector.model === model));

async function decodeImages({ input: { root, request }, load }) {
  const { encodeChat, renderChat } = await load('model/chat/index.js');
  const { ImageReader } = await load('model/vision/image-reader.js');
  const tokenizer = (await load('model/tokenizer.js')).Tokenizer.open(root);
  const rendered = renderChat(JSON.stringify(request));
  const { images } = await new ImageReader(tokenizer, root).encode(rendered, (chat) => encodeChat(tokenizer, chat));
  return images.map((image) => ({ ...image, pixels: Buffer.from(image.pixels).toString('base64') }));
}

/** A vector's images, with their pixels in base64. DELTAFIN_PIXELS names a folder that keeps them, for a machine without sharp. */
async function imagesOf(vector) {
  const folder = process.env.DELTAFIN_PIXELS ?? (imagesOf.folder ??= scratchFolder());
  const file = join(folder, `${VECTORS.indexOf(vector)}.json`);
  if (!existsSync(file)) {
    const images = await inSharedProduct(decodeImages, { root: rootOf(vector), request: requestOf(vector) });
    mkdirSync(folder, { recursive: true });
    writeFileSync(file, JSON.stringify(images));
  }
  return JSON.parse(readFileSync(file, 'utf8'));
}

const generationOf = async (vector) => ({
  promptIds: vector.prompt_ids,
  images: await imagesOf(vector),
  maxNew: vector.greedy_ids.length,
  logprobs: 5,
});

/** Each round's requests run together, and the rounds in turn. Returns the tokens and figures of them all. */
const generate = (options, rounds, processOptions = {}) =>
  inSharedProduct(
    ({ input: { options, rounds, passRows }, load, withEngine, collect }) =>
      withEngine({ threads: 1, ...options }, async (engine) => {
        const { prototype } = (await load('coordinator/scheduler.js')).Scheduler;
        const { rowsOf } = prototype;
        prototype.rowsOf = function (sequence, rows, drafts) {
          return rowsOf.call(this, sequence, Math.min(rows, passRows ?? rows), drafts);
        };
        async function answer({ images, ...request }) {
          const pictures = images.map((image) => ({ ...image, pixels: Buffer.from(image.pixels, 'base64') }));
          const generation = engine.generate({ ...request, images: pictures });
          return collect(generation).then(
            (tokens) => ({ tokens, ...generation.stats }),
            (error) => ({ error: error.message }),
          );
        }
        const answers = [];
        for (const round of rounds) answers.push(...(await Promise.all(round.map(answer))));
        prototype.rowsOf = rowsOf;
        return answers;
      }),
    { options, rounds, passRows: processOptions.passRows },
    processOptions,
  );

async function expectVectors(device) {
  for (const vectors of BY_MODEL) {
    const requests = [];
    for (const vector of vectors) requests.push(await generationOf(vector));
    const answers = await generate({ modelRoot: rootOf(vectors[0]), device, parallel: 4 }, [requests]);
    answers.forEach(({ tokens }, at) => expectAnswer(tokens, vectors[at]));
  }
}

/** The largest error among the sampled values of each image's embeddings. */
async function rowErrors({ input: { choice, cases }, load, backend: given }) {
  const { VisionTower } = await load('gpu-worker/models/vision/tower.js');
  const { openVision } = await load('model/vision/checkpoint.js');
  const backend = given ?? (await load('gpu-worker/backend/device.js')).openBackend(choice);
  const errors = [];
  for (const { root, image, samples } of cases) {
    const vision = await openVision(root);
    const rows = await new VisionTower(backend).encode(vision, {
      ...image,
      pixels: Buffer.from(image.pixels, 'base64'),
    });
    errors.push(...samples.map(([row, col, value]) => Math.abs(rows[row * vision.config.textWidth + col] - value)));
  }
  backend.close();
  return errors;
}

async function expectRows(run) {
  const cases = [];
  for (const vector of VECTORS) {
    const images = await imagesOf(vector);
    cases.push(...images.map((image, at) => ({ root: rootOf(vector), image, samples: vector.images[at].row_samples })));
  }
  const errors = await run(cases);
  expect(errors.filter(Number.isFinite).length).toBe(8 * cases.length);
  expect(Math.max(...errors)).toBeLessThan(3e-5);
}

const rowsOn = (name, instructionSet) => (cases) =>
  inSharedProduct(rowErrors, { choice: { name, options: { threads: 1, ordinal: 0, instructionSet } }, cases });

describe('the vectors', () => {
  test.each(loadAddon('cpu').instructionSets())('have the reference’s embeddings on the CPU with %s', (set) =>
    expectRows(rowsOn('cpu', set)),
  );
  test('pass on the CPU', () => expectVectors('cpu'));

  const onCuda = testIf(hasCuda(), 'no CUDA device');
  onCuda('have the reference’s embeddings on CUDA', () => expectRows(rowsOn('cuda', '')));
  onCuda('pass on CUDA', () => expectVectors('cuda'));

  describe('in the Metal emulation', () => {
    needsEmulation();
    onLinux('have the reference’s embeddings', () =>
      expectRows((cases) => onEmulation(rowErrors, { input: { cases } })),
    );

    onLinux('pass, from the file to the answer', async () => {
      const vector = vectorNamed('EXIF rotation');
      const { stdout, stderr } = await packageWith({ metal: EMULATED_ADDON }).node(`
        import { openModel } from './dist/index.js';
        const model = await openModel({ modelRoot: ${JSON.stringify(rootOf(vector))}, device: 'metal', draft: 'off' });
        const [{ messages }, tokens] = [${JSON.stringify(requestOf(vector))}, []];
        for await (const token of model.generate({ messages, reasoningEffort: 'none', maxNew: 6, logprobs: 5 })) tokens.push(token);
        await model.close();
        console.log(JSON.stringify(tokens));`);
      expect(stderr).toBe('');
      expectAnswer(JSON.parse(stdout), vector);
    });
  });
});

describe('the bits', () => {
  test('are the same when the tower takes the patches in chunks', async () => {
    const vector = vectorNamed('RGBA, resized');
    const [whole, chunked] = await inSharedProduct(
      async ({ input: { root, image }, load }) => {
        const { VisionTower } = await load('gpu-worker/models/vision/tower.js');
        const { openBackend } = await load('gpu-worker/backend/device.js');
        const vision = await (await load('model/vision/checkpoint.js')).openVision(root);
        const backend = openBackend({ name: 'cpu', options: { threads: 1, ordinal: 0, instructionSet: '' } });
        const picture = { ...image, pixels: Buffer.from(image.pixels, 'base64') };
        const rowsWith = async (chunk) => [...(await new VisionTower(backend, chunk).encode(vision, picture))];
        const results = [await rowsWith(undefined), await rowsWith(28)];
        backend.close();
        return results;
      },
      { root: rootOf(vector), image: (await imagesOf(vector))[0] },
    );
    expect(whole.filter(Number.isFinite)).toHaveLength(30 * 96);
    expect(chunked).toEqual(whole);
  });

  test('are the same when passes end inside images, with drafts, and on a GPU with memory of its own', async () => {
    const vector = vectorNamed('three images in two turns');
    const [options, rounds] = [{ modelRoot: rootOf(vector), device: 'cpu' }, [[await generationOf(vector)]]];
    const [{ tokens }] = await generate(options, rounds);
    const [cut] = await generate({ ...options, draft: 'ngram', draftWidth: 3 }, rounds, { passRows: 5 });
    expect(cut.passes).toBeGreaterThan(40);
    expect(cut.tokens).toEqual(tokens);
    const { stdout } = await packageWith().node(
      `import { openModel } from './dist/index.js';
      const model = await openModel({ ...${JSON.stringify(options)}, draft: 'off' });
      const [{ messages }, logprobs] = [${JSON.stringify(requestOf(vector))}, []];
      for await (const token of model.generate({ messages, reasoningEffort: 'none', maxNew: 6, logprobs: 5 })) logprobs.push(token.logprobs);
      await model.close();
      console.log(JSON.stringify(logprobs));`,
      onStandIn(),
    );
    expect(JSON.parse(stdout)).toEqual(tokens.map(({ logprobs }) => logprobs));
  });

  test('are each picture’s own, though two of one size have the same ids, in RAM and from a state folder', async () => {
    const japan = await generationOf(vectorNamed('flag of Japan'));
    const [sweden] = await imagesOf(vectorNamed('flag of Sweden'));
    const other = { ...japan, images: [{ ...sweden, position: japan.images[0].position }] };
    const fresh = await generate({ device: 'cpu' }, [[japan], [other]]);
    expect(fresh[1].tokens).not.toEqual(fresh[0].tokens);

    const options = { device: 'cpu', reuseState: true, stateDir: scratchFolder() };
    const reused = [...(await generate(options, [[japan], [other], [japan]])), ...(await generate(options, [[other]]))];
    expect(reused.map(({ tokens }) => tokens)).toEqual([0, 1, 0, 1].map((at) => fresh[at].tokens));
    const { position, tokens } = japan.images[0];
    expect(reused.map(({ cachedTokens }) => cachedTokens > position + tokens)).toEqual([false, false, true, true]);
    expect(reused[1].cachedTokens).toBeLessThan(position);
  });
});

test('a request whose image cannot be encoded fails alone', async () => {
  const [vector] = BY_MODEL[0];
  const withImage = await generationOf(vector);
  const rounds = [[withImage, { ...withImage, images: [] }]];
  const answers = await generate({ modelRoot: K3_ODD, device: 'cpu', parallel: 2 }, rounds);
  expect(answers).toMatchObject([{ error: expect.stringContaining('takes no images') }, { tokens: expect.any(Array) }]);
});

describe('the cache of embeddings', () => {
  const image = (hash, position) => ({ hash, position, tokens: 4 });

  test('encodes each picture once, only when its rows run, and drops the least recently used', async () => {
    const encoded = [];
    const encodeImage = async (_rows, _vision, { hash }) => (encoded.push(hash), new Float32Array(10));
    const cache = new ImageEmbeddings(K3_MINI, 0, { encodeImage }, 80);
    const run = (images, first, rows) => cache.within(images, first, rows, new AbortController().signal);
    const images = [image('a', 2), image('b', 10), image('a', 20)];
    expect(await run(images, 6, 4)).toEqual([]);
    expect((await run(images, 5, 16)).map(({ position }) => position)).toEqual([2, 10, 20]);
    for (const hash of ['c', 'a', 'b']) await run([image(hash, 0)], 0, 1);
    expect(encoded).toEqual(['a', 'b', 'c', 'b']);
  });

  test('passes an abort on to the tower', async () => {
    const abort = new AbortController();
    const encodeImage = async (_rows, _vision, _image, cancelled) => (abort.abort(), Float32Array.from(cancelled));
    const [{ values }] = await new ImageEmbeddings(K3_MINI, 0, { encodeImage }).within(
      [image('a', 0)],
      0,
      1,
      abort.signal,
    );
    expect([...values]).toEqual([1]);
  });
});

test('the tower stays within the memory that is planned for it, frees all of it, and stops when it is cancelled', async () => {
  const { report, live, stopped } = await inSharedProduct(async ({ input: root, load }) => {
    const { benchVision } = await load('bench/vision/vision.js');
    const { VisionTower } = await load('gpu-worker/models/vision/tower.js');
    const vision = await (await load('model/vision/checkpoint.js')).openVision(root);
    const { openBackend } = await load('gpu-worker/backend/device.js');
    const backend = openBackend({ name: 'cpu', options: { threads: 1, ordinal: 0, instructionSet: '' } });
    const report = await benchVision(backend, { sizes: [{ width: 60, height: 30 }], blocks: 1, reps: 1 });
    const picture = { width: 1, height: 1, pixels: new Uint8Array(3) };
    const stopped = await new VisionTower(backend)
      .encode(vision, picture, Int32Array.of(1))
      .catch(({ message }) => message);
    const isLive = (handle) => {
      try {
        return (backend.free(handle), true);
      } catch {
        return false;
      }
    };
    const live = Array.from({ length: backend.allocate(4) - 1 }, (_, at) => at + 1).filter(isLive);
    backend.close();
    return { report, live, stopped };
  }, K3_MINI);
  const [{ tokens, peak_bytes: peak, planned_bytes: planned }] = report.images;
  expect([tokens, live, stopped]).toEqual([6, [], 'encoding the image was cancelled']);
  expect(peak).toBeLessThanOrEqual(planned);
  expect(peak).toBeGreaterThan(0.99 * planned);
});

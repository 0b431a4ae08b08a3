// Lookup that keeps being right widens to 255 drafts, in memory that it borrows, and changes no bit.
import { expect, test } from '@jest/globals';
import { inProduct, inSharedProduct } from '../../helpers/engine.js';
import { K3_ODD } from '../../helpers/product.js';
import { onStandIn } from '../../helpers/stand-in.js';

test('lookup widens to 255 drafts, or as far as the GPU has room, with the same bits', async () => {
  const { plain, roomy, tight } = await inProduct(
    async ({ input: { options, request }, load, withEngine, collect }) => {
      // Passes of this small model cost in proportion to their rows. The controller is told that they cost what K3's do.
      const { prototype } = (await load('coordinator/drafting/controller.js')).DraftController;
      const { reportCost } = prototype;
      prototype.reportCost = function (cost) {
        reportCost.call(this, { ...cost, seconds: cost.rows / (cost.rows + 62) });
      };
      const answer = (more) =>
        withEngine({ ...options, ...more }, async (engine) => {
          const rows = [];
          engine.events.on('layer', (report) => report.layer === 1 && rows.push(report.rows));
          const tokens = await collect(engine.generate(request));
          const widest = Math.max(...rows);
          // A long prompt now needs the room that the journal had.
          if (more.needsRoom) await collect(engine.generate({ promptIds: Array(700).fill(1), maxNew: 1 }));
          return { tokens, widest };
        });
      const [plain, roomy] = [await answer({ draftWidth: 63 }), await answer({})];
      process.env.STAND_IN_GPU = JSON.stringify({ memoryBytes: 70e6, heldBytes: 50e6 });
      return { plain, roomy, tight: await answer({ needsRoom: true }) };
    },
    {
      options: { modelRoot: K3_ODD, device: 'cpu', packSpine: 'off', draft: 'ngram' },
      request: { promptIds: [5, 5, 5], maxNew: 640, logitBias: { 5: 100 }, logprobs: 2 },
    },
    onStandIn(),
  );
  expect([roomy.tokens, tight.tokens]).toEqual([plain.tokens, plain.tokens]);
  expect(roomy.widest).toBe(256);
  expect(tight.widest).toBeGreaterThan(64);
  expect(tight.widest).toBeLessThan(256);
});

test('wide rounds that fail part of the way give the bits of no drafts', async () => {
  const widths = [32, 64, 129, 255];
  const { plain, rounds } = await inSharedProduct(
    async ({ input: { options, request, widths }, load, withEngine, collect }) => {
      const plain = await withEngine({ ...options, draft: 'off' }, (engine) => collect(engine.generate(request)));
      const { prototype } = (await load('coordinator/drafting/controller.js')).DraftController;
      const { propose } = prototype;
      const rounds = [];
      await withEngine({ ...options, draft: 'ngram', draftWidth: 255 }, async (engine) => {
        for (const width of widths) {
          // The first round is the true answer with one wrong draft near its end. Three plain passes then use its state.
          const drafts = plain.slice(1, 1 + width).map(({ id }, at) => (at === width - 3 ? id ^ 1 : id));
          prototype.propose = async ({ ids }) => (ids.length === request.promptIds.length + 1 ? drafts : []);
          const generation = engine.generate({ ...request, maxNew: width + 2 });
          rounds.push({ tokens: await collect(generation), ...generation.stats });
        }
      }).finally(() => (prototype.propose = propose));
      return { plain, rounds };
    },
    {
      options: { modelRoot: K3_ODD, threads: 1 },
      request: { promptIds: [1, 2, 3], maxNew: 257, temperature: 1, seed: 3, logprobs: 2, ignoreStop: true },
      widths,
    },
  );
  const scoresOf = (tokens) => tokens.map(({ id, logprobs }) => ({ id, logprobs }));
  for (const [index, width] of widths.entries()) {
    expect(rounds[index]).toMatchObject({ draftsProposed: width, draftsAccepted: width - 3 });
    expect(scoresOf(rounds[index].tokens)).toEqual(scoresOf(plain.slice(0, width + 2)));
  }
});

test('a prediction is drafted from, through the thinking and past a wrong word, and changes no bit', async () => {
  const [plain, predicted] = await inSharedProduct(
    async ({ input: { messages, prediction }, load, withEngine, collect }) => {
      const { generateAnswers } = await load('coordinator/answers.js');
      const { chatPrompt } = await load('coordinator/prompt.js');
      const { Tokenizer } = await load('model/tokenizer.js');
      return withEngine({ threads: 1, draft: 'ngram', draftWidth: 31 }, async (engine) => {
        const tokenizer = Tokenizer.open(engine.info.modelRoot);
        const results = [];
        for (const settings of [{}, { prediction }]) {
          const answers = generateAnswers(engine, tokenizer, chatPrompt(tokenizer, { messages }), {
            logprobs: 2,
            ...settings,
          });
          results.push({ items: await collect(answers), ...answers.stats[0] });
        }
        return results;
      });
    },
    {
      messages: [{ role: 'user', content: 'What are the three largest moons of Saturn?' }],
      prediction: 'The three largest moons of Mars are Titan, Rhea and Iapetus.',
    },
  );
  expect(predicted.items).toEqual(plain.items);
  expect(predicted.passes).toBeLessThan(plain.passes - 5);
});

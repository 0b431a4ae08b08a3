// Scores are generation's log-probabilities, however the documents share passes.
import { existsSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { hasCuda, inSharedProduct, randomIds, sharedDeltafin } from '../helpers/engine.js';
import { K3_MINI, K3_ODD, readVectors, scratchFolder } from '../helpers/product.js';

const worstError = (got, wanted) => Math.max(...wanted.flat().map((value, at) => Math.abs(got.flat()[at] - value)));

describe.each(hasCuda() ? ['cpu', 'cuda'] : ['cpu'])('on %s', (device) => {
  test.each([
    ['k3-odd', K3_ODD, 1e-3],
    ['k3-mini', K3_MINI, 2e-2],
  ])('the vectors of %s, scored in one pass, match the reference', async (name, modelRoot, tolerance) => {
    const vectors = readVectors(name);
    const { scores, passes } = await inSharedProduct(
      async ({ input, load, withEngine, collect }) => {
        const { scoreDocuments } = await load('coordinator/scoring/documents.js');
        return withEngine(input.options, async (engine) => ({
          scores: await collect(scoreDocuments(engine, input.documents, { logprobs: 5 })),
          ...engine.status().counters,
        }));
      },
      { options: { modelRoot, device }, documents: vectors.map((each) => [...each.prompt_ids, ...each.greedy_ids]) },
    );
    expect(passes).toBe(1);
    for (const [index, { prompt_ids, top_ids, top_logprobs }] of vectors.entries()) {
      const { tokenLogprobs, topIds, topLogprobs } = scores[index];
      const answer = (list) => list.slice(prompt_ids.length);
      expect(answer(topIds)).toEqual(top_ids);
      expect(worstError(answer(topLogprobs), top_logprobs)).toBeLessThan(tolerance);
      expect(answer(tokenLogprobs)).toEqual(answer(topLogprobs).map(([best]) => best));
    }
  });

  test('documents get the same bits alone, packed, cut by passes and paused, and agree with generation', async () => {
    const result = await inSharedProduct(
      async ({ input: { options, prompts }, load, withEngine, collect }) => {
        const { scoreDocuments } = await load('coordinator/scoring/documents.js');
        const { prototype } = (await load('coordinator/scheduler.js')).Scheduler;
        const { add, pauseOverflow } = prototype;
        return withEngine(options, async (engine) => {
          const request = { maxNew: 6, logprobs: 3, temperature: 1, seed: 1, ignoreStop: true };
          const generated = await collect(engine.generate({ ...request, promptIds: prompts[0] }));
          const documents = [[7], [...prompts[0], ...generated.map(({ id }) => id)], [8, 9], ...prompts.slice(1)];
          const score = (some) => collect(scoreDocuments(engine, some, { logprobs: 3 }));
          const alone = [];
          for (const document of documents) alone.push(...(await score([document])));
          const packed = await score(documents);

          let passes = 0;
          prototype.add = function (sequence) {
            this.limits.passRowsFor = () => 13;
            add.call(this, sequence);
          };
          prototype.pauseOverflow = function () {
            if (++passes === 4) for (const sequence of this.running()) sequence.pause();
          };
          const cut = await score(documents);
          passes = 0;
          let echoed;
          const scoring = { top: 3, onScores: (scores) => (echoed = scores) };
          const afterEcho = await collect(engine.generate({ ...request, promptIds: prompts[0], scoring }));
          return { generated, alone, packed, cut, echoed, afterEcho };
        }).finally(() => Object.assign(prototype, { add, pauseOverflow }));
      },
      {
        options: { modelRoot: K3_ODD, device, reuseState: true, draft: 'ngram', context: 48 },
        prompts: [randomIds(20, 1), randomIds(40, 2), randomIds(9, 3)],
      },
    );
    const { generated, alone, packed, cut, echoed, afterEcho } = result;
    expect(alone[0]).toEqual({
      ids: [7],
      tokenLogprobs: [null],
      topIds: [null],
      topLogprobs: [null],
      perplexity: null,
    });
    expect([packed, cut]).toEqual([alone, alone]);
    expect(afterEcho).toEqual(generated);
    const { tokenLogprobs, topIds, topLogprobs } = alone[1];
    expect(echoed.map(({ logprob }) => logprob)).toEqual(tokenLogprobs.slice(1, 20));
    const given = generated.map(({ logprobs }) => logprobs);
    expect(topIds.slice(20)).toEqual(given.map((each) => each.topIds));
    expect(
      worstError(
        tokenLogprobs.slice(20),
        given.map(({ logprob }) => logprob),
      ),
    ).toBeLessThan(1e-5);
    // Both subtract the same sum from every logit of a row, so equal gaps mean equal logits.
    const gaps = (rows) => rows.map(([best, ...rest]) => rest.map((value) => value - best));
    expect(worstError(gaps(topLogprobs.slice(20)), gaps(given.map((each) => each.topLogprobs)))).toBeLessThan(1e-12);
  });
});

const [FRANCE] = readVectors('k3-mini');
const CHAT = readVectors('k3-mini').find(({ name }) => name === 'no thinking');

test('the library scores and tokenizes texts, ids and chats, and can be aborted', async () => {
  const answered = { role: 'assistant', content: 'The capital of Peru is Lima.' };
  const result = await inSharedProduct(
    async ({ input: documents, load }) => {
      const model = await (await load('index.js')).openModel({ onWarning: () => {} });
      const failure = (...args) => model.score(...args).catch(({ message }) => message);
      const stop = new AbortController();
      const aborted = failure(documents, { signal: stop.signal });
      stop.abort(new Error('enough'));
      const failures = await Promise.all([
        aborted,
        failure('a'),
        failure(['']),
        failure([{ ids: [-1] }]),
        failure([{}]),
        failure(['a'], { logprobs: 101 }),
      ]);
      const result = { failures, ids: documents.map(model.tokenize), scores: await model.score(documents) };
      await model.close();
      return result;
    },
    [
      FRANCE.prompt,
      { ids: FRANCE.prompt_ids },
      CHAT.request,
      { ...CHAT.request, messages: [...CHAT.request.messages, answered] },
    ],
  );
  const { failures, ids, scores } = result;
  expect(failures).toEqual(
    [/enough/, /list of documents/, /empty/, /-1 is out of range/, /one of text/, /logprobs must be/].map((cause) =>
      expect.stringMatching(cause),
    ),
  );
  expect(ids).toEqual([
    FRANCE.prompt_ids,
    FRANCE.prompt_ids,
    CHAT.prompt_ids,
    [...CHAT.prompt_ids, ...CHAT.greedy_ids],
  ]);
  expect(scores.map((score) => score.ids)).toEqual(ids);
  expect(scores[1]).toEqual(scores[0]);
  const [, ...logprobs] = scores[0].tokenLogprobs;
  expect(scores[0].perplexity).toBeCloseTo(Math.exp(-logprobs.reduce((a, b) => a + b) / logprobs.length), 9);
});

async function scoreFile(name, content, flags = []) {
  const folder = scratchFolder();
  const [file, out] = [join(folder, name), join(folder, 'scores', 'out.jsonl')];
  writeFileSync(file, content);
  const result = await sharedDeltafin(['score', file, '--out', out, ...flags]);
  expect(existsSync(`${out}.part`)).toBe(false);
  const lines = existsSync(out)
    ? readFileSync(out, 'utf8')
        .trimEnd()
        .split('\n')
        .map((line) => JSON.parse(line))
    : [];
  return { ...result, file, out, lines };
}

test('`score` reads text and JSON Lines as people save them, and prints the total', async () => {
  const story = '  Once upon a time ';
  const text = await scoreFile('a.txt', `\ufeff${FRANCE.prompt}\r\n \r\n\r\n${story}`, ['--logprobs', '2']);
  const json = await scoreFile('a', `\n{"ids":[${FRANCE.prompt_ids}]}\r\n\ufeff{"text":"${story}","id":7}\n`, [
    '--logprobs',
    '2',
  ]);
  expect([json.lines, json.stdout]).toEqual([text.lines, text.stdout]);
  expect(text.lines).toHaveLength(2);
  expect(text.lines[0]).toEqual({
    ids: FRANCE.prompt_ids,
    token_logprobs: [null, ...FRANCE.prompt_ids.slice(1).map(() => expect.any(Number))],
    top_ids: [null, ...FRANCE.prompt_ids.slice(1).map(() => [expect.any(Number), expect.any(Number)])],
    top_logprobs: expect.any(Array),
    perplexity: expect.any(Number),
  });
  const all = text.lines.flatMap(({ token_logprobs }) => token_logprobs.slice(1));
  const perplexity = Math.exp(-all.reduce((a, b) => a + b) / all.length).toFixed(4);
  expect(text.stdout).toMatch(new RegExp(`^perplexity ${perplexity}, .*scored tokens ${all.length}, documents 2\n$`));

  expect((await sharedDeltafin(['score', json.file, '--out', text.out])).code).toBe(0);
  expect(readFileSync(text.out, 'utf8')).not.toContain('top_ids');
  const { code, stderr } = await sharedDeltafin(['score', json.file, '--out', json.file]);
  expect([code, stderr]).toEqual([1, expect.stringMatching(/^deltafin: .* is not an output of deltafin score/)]);
});

test('`score` goes on from its .part file, unless that has other texts or other settings', async () => {
  const whole = await scoreFile('a.txt', 'a\nOnce upon a time\nthere was\na whale.');
  const [scores, part] = [readFileSync(whole.out, 'utf8'), `${whole.out}.part`];
  const [first, second, third] = scores.split(/(?<=\n)/);
  const resume = (content, flags = []) => {
    writeFileSync(part, content);
    return sharedDeltafin(['score', whole.file, '--out', whole.out, ...flags]);
  };
  for (const [content, flags, cause] of [
    [first + second, ['--logprobs', '1'], /another model, device or --logprobs/],
    [first + third, [], /other texts/],
    [scores + first, [], /other texts/],
    ['{"ids":[1,2]}', [], /is not an output/],
  ]) {
    expect(await resume(content, flags)).toMatchObject({ code: 1, stderr: expect.stringMatching(cause) });
    expect(readFileSync(part, 'utf8')).toBe(content);
  }
  // An earlier output may be of any size.
  truncateSync(whole.out, 300 << 20);
  const stderr = expect.stringContaining('going on after the 2 scores');
  expect(await resume(first + second + third.slice(0, 30))).toEqual({ code: 0, stdout: whole.stdout, stderr });
  expect([readFileSync(whole.out, 'utf8'), existsSync(part)]).toEqual([scores, false]);
});

test.each([
  ['{"text":"a"}\n\n{"text":', [], /line 3: it is not JSON: Unexpected end/],
  ['[\n{"text":"a"}\n]', [], /line 1: .*one JSON object on each line/],
  ['Hello', [], /line 1: .*name it \.txt/],
  ['{"text":"a"}\n{"prompt":"a"}', [], /line 2: .*one of text, ids and messages/],
  ['{"ids":[1,2048]}', [], /line 1: .*2048 is out of range/],
  ['{"messages":[{"role":"cat"}]}', [], /line 1: .*role/],
  ['{"text":""}', [], /line 1: .*empty/],
  ['{"ids":[1,2,3]}', ['--context', '3'], /line 1: .*--context/],
  ['\r\n', [], /is empty/],
])('`score` refuses %j in one line, and writes nothing', async (content, flags, cause) => {
  const { code, stderr, lines } = await scoreFile('a.jsonl', content, flags);
  expect([code, lines]).toEqual([1, []]);
  expect(stderr).toMatch(/^deltafin: .*\n$/);
  expect(stderr).toMatch(cause);
});

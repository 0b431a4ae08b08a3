// `deltafin batch`: the built command against k3-mini, and the batch's files against a scripted engine.
import { execFileSync } from 'node:child_process';
import { appendFileSync, cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { describeProgress } from '../../cli/batch/progress.js';
import { runBatch } from '../../server/batch/batch.js';
import { packageRoot } from '../../support/package-root.js';
import { deltafin, scratchFolder, startDeltafin } from '../helpers/product.js';
import { startServer, until, user } from '../helpers/server.js';
import { ScriptedEngine, turn } from './scripted-server.js';

const CHAT = '/v1/chat/completions';
const requestLine = (custom_id, url, body) => JSON.stringify({ custom_id, method: 'POST', url, body });
const chatLine = (id, fields) => requestLine(id, CHAT, { messages: [user(id)], reasoning_effort: 'none', ...fields });
const textIn = (path) => (existsSync(path) ? readFileSync(path, 'utf8') : '');
const resultsIn = (path) =>
  textIn(path)
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line))
    .sort((a, b) => a.line - b.line);

function files(lines) {
  const folder = scratchFolder();
  const [input, out] = ['in.jsonl', 'out.jsonl'].map((name) => join(folder, name));
  writeFileSync(input, lines.join('\n'));
  return { input, out, tokens: `${out}.progress/tokens.jsonl` };
}

test('after kill -9 the same command resumes, and each answer comes once, as the server gives it alone', async () => {
  const question = [user('What is the capital of Peru?')];
  const story = { prompt: 'Once upon a time', logprobs: 2, temperature: 1 };
  const requests = [
    ['/v1/completions', { prompt: 'The capital of France is', max_tokens: 1, echo: true, logprobs: 1 }],
    ['/v1/completions', { ...story, seed: 1, max_tokens: 70, n: 2, logit_bias: { 1793: -100, 1794: -100 } }],
    [CHAT, { messages: question, reasoning_effort: 'none', logprobs: true }],
    ['/v1/responses', { input: question, max_output_tokens: 12 }],
    ['/v1/messages', { messages: question, tools: [{ name: 'f' }], tool_choice: { type: 'none' }, max_tokens: 8 }],
  ];
  const { input, out, tokens } = files(requests.map(([url, body], index) => requestLine(`r${index}`, url, body)));
  const command = ['batch', input, '--out', out, '--threads', '1', '--parallel', '2', '--draft', 'off'];
  const first = startDeltafin(command);
  const starting = startServer();
  await until(() => textIn(out).includes('\n') && textIn(tokens).split('"choice":1').length > 5);
  first.child.kill('SIGKILL');
  await first.exited;
  const earlier = resultsIn(out).length;
  expect(earlier).toBeLessThan(requests.length);

  const second = deltafin(command);
  const server = await starting;
  const alone = [];
  for (const [url, body] of requests) alone.push(await (await server.post(url.slice(4), body)).json());
  expect(await second).toMatchObject({
    code: 0,
    stderr: expect.stringContaining(`0 refused, ${earlier} done earlier`),
  });
  const varying = ['id', 'created', 'created_at', 'input_tokens', 'cached_tokens', 'cache_read_input_tokens'];
  const lasting = (body) =>
    JSON.parse(JSON.stringify(body, (key, value) => (varying.includes(key) ? undefined : value)));
  expect(resultsIn(out).map(({ custom_id, response }) => [custom_id, lasting(response.body)])).toEqual(
    alone.map((body, index) => [`r${index}`, lasting(body)]),
  );
  expect(existsSync(`${out}.progress`)).toBe(false);
});

test('--check lists the bad lines', async () => {
  const { input } = files([chatLine('a'), chatLine('b', { top_p: 2 })]);
  const { code, stderr } = await deltafin(['batch', input, '--check']);
  expect([code, stderr]).toEqual([
    1,
    expect.stringMatching(/line 2: top_p.*\n.*1 of the 2 requests would be refused\n$/),
  ]);
});

describe('with a scripted engine', () => {
  const STORY = 'Once upon a time there was a whale.';
  const contentOf = ({ response }) => response.body.choices[0].message.content;

  function start({ input, out }, settings = {}, info = {}) {
    const engine = new ScriptedEngine(info);
    engine.script = turn(STORY);
    const log = [];
    const done = runBatch(
      { input, out, shard: { index: 0, count: 1 }, maxTokens: 100, ...settings },
      {
        model: engine.info,
        openEngine: async () => (log.push('loaded'), engine),
        onBadLine: (line) => log.push(line),
        onStart: () => {},
      },
    );
    return { engine, log, done };
  }

  test('bad lines are found before the model loads, get error lines, and stop nothing', async () => {
    const bad = [
      '{"custom_id": "torn',
      '[]',
      chatLine('a'),
      requestLine('u', '/v1/embeddings', {}),
      chatLine('t', { top_p: 2 }),
    ];
    const paths = files([`\uFEFF${chatLine('a')}\r`, '\r', ...bad, chatLine('z', { stream: true })]);
    const { log, done } = start(paths);
    expect(await done).toMatchObject({ total: 7, answered: 2, refused: 5 });
    expect([log.slice(0, -1).sort(), log.at(-1)]).toEqual([[3, 4, 5, 6, 7], 'loaded']);
    const refused = (custom_id, message, response = null) => ({
      custom_id,
      response,
      error: { message: expect.stringMatching(message) },
    });
    expect(resultsIn(paths.out)).toMatchObject([
      { custom_id: 'a', error: null, response: { status_code: 200 } },
      refused(null, /^the line is not valid JSON/),
      refused(null, /must be a JSON object/),
      refused('a', /same as on line 1/),
      refused('u', /^url must be one of/),
      refused('t', /^top_p/, { status_code: 400, body: { error: { param: 'top_p' } } }),
      { custom_id: 'z', line: 8, response: { body: { object: 'chat.completion' } } },
    ]);

    const before = textIn(paths.out);
    const again = start(paths);
    expect([await again.done, again.log, textIn(paths.out)]).toMatchObject([{ earlier: 7 }, [], before]);
  });

  test('shards split the requests, and the engine is kept full', async () => {
    const ids = [...'abcdefghijk'];
    const { input, out } = files(ids.map((id) => chatLine(id)));
    const shards = [0, 1].map((index) =>
      start({ input, out: out + index }, { shard: { index, count: 2 } }, { parallel: 4 }),
    );
    void shards[0].engine.hold(1);
    await until(() => shards[0].engine.requests.length === 5);
    shards[0].engine.release();
    await Promise.all(shards.map(({ done }) => done));
    expect(
      [0, 1].map((index) =>
        resultsIn(out + index)
          .map(({ custom_id }) => custom_id)
          .join(''),
      ),
    ).toEqual(['acegik', 'bdfhj']);
  });

  test('a failure in the engine leaves no line, and the next run goes on from its tokens', async () => {
    const paths = files([chatLine('short', { max_tokens: 2 }), chatLine('long', { temperature: 1 })]);
    const first = start(paths);
    await first.engine.hold(5);
    await until(() => textIn(paths.out) !== '');
    first.engine.release(new Error('the drive is gone'));
    await expect(first.done).rejects.toThrow(/^1 of the requests failed.*Line 2: the drive is gone$/);
    appendFileSync(paths.out, '{"id":"batch_req_12');
    appendFileSync(paths.tokens, '{"id":"ba');

    await expect(start(paths, { temperature: 0.5 }).done).rejects.toThrow(/another model or other defaults/);
    appendFileSync(paths.input, `\n${chatLine('added')}`);
    const second = start(paths);
    await second.done;
    expect(second.engine.requests.map(({ writtenIds }) => writtenIds.length).sort()).toEqual([0, 5]);
    expect(resultsIn(paths.out).slice(1).map(contentOf)).toEqual([STORY, STORY]);
  });

  test('a version 1 checkpoint and output open whole', async () => {
    const folder = scratchFolder();
    cpSync(join(packageRoot, 'test/fixtures/batch-v1'), folder, { recursive: true });
    const paths = { input: join(folder, 'in.jsonl'), out: join(folder, 'out.jsonl') };
    const { engine, done } = start(paths);
    expect(await done).toMatchObject({ earlier: 1, answered: 1 });
    expect([engine.last.writtenIds.length, contentOf(resultsIn(paths.out)[1])]).toEqual([5, STORY]);
  });

  test('an output of another kind, or of another input, is refused and left as it is', async () => {
    const paths = files([chatLine('a')]);
    await expect(start({ ...paths, out: paths.input }).done).rejects.toThrow(/is not the output of a batch/);
    expect([textIn(paths.input), existsSync(`${paths.input}.progress`)]).toEqual([chatLine('a'), false]);
    execFileSync('mkfifo', [`${paths.out}.pipe`]);
    await expect(start({ ...paths, out: `${paths.out}.pipe` }).done).rejects.toThrow(/is not a regular file/);
    await start(paths).done;
    const before = textIn(paths.out);
    writeFileSync(paths.input, chatLine('a', { max_tokens: 1 }));
    await expect(start(paths).done).rejects.toThrow(/answers a line 1 that .* no longer has/);
    expect(textIn(paths.out)).toBe(before);
  });
});

test('the ETA goes by this run’s answers', () => {
  const count = { total: 100, earlier: 50, answered: 10, refused: 10, tokens: 3000 };
  expect(describeProgress(count, 600)).toBe('70 of 100 requests, 3000 tokens at 5.00 tokens/s, ETA 30 minutes');
});

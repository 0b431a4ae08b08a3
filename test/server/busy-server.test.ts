// Requests that meet: batching, the queue, keep-alives, clients that leave, faults and shutdown.
import { once } from 'node:events';
import { cpSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { isIdle } from '../../bench/server/process.js';
import { K3_MINI, readVectors, scratchFolder } from '../helpers/product.js';
import { collect, NO_MEMO, PLAIN_READS, slowDrive, startServer, until, user, vector } from '../helpers/server.js';

const FRANCE = { prompt: 'The capital of France is', max_tokens: 2 };
const longPrompt = (first) => Array.from({ length: 150 }, (_, index) => first + index);
// Behind a slow drive, this holds its place for far longer than a test needs it to.
const STORY = { prompt: 'Once upon a time' };
const isRunning = (metric) => metric('running_requests') === 1;
const inPrefill = (metric) => metric('prefill_progress_ratio') > 0;

function leaver(server, body) {
  const leaving = new AbortController();
  const ended = server
    .post('completions', body, leaving.signal)
    .then((response) => response.text())
    .catch(() => 'left');
  return () => (leaving.abort(), ended);
}

test('concurrent requests share passes and reads, and each gets the bits it gets alone', async () => {
  const requests = readVectors('k3-mini')
    .filter(({ request }) => request)
    .slice(0, 8)
    .map(({ request }, index) => ({
      ...request,
      reasoning_effort: 'none',
      max_tokens: 3 + index,
      logprobs: true,
      top_logprobs: 5,
      ...(index % 2 ? { temperature: 1, seed: index } : {}),
    }));
  const [alone, together] = await Promise.all([0, 1].map(() => startServer(['--parallel', '8', ...PLAIN_READS])));
  const answering = Promise.all(requests.map((request) => together.chat(request)));
  const expected = [];
  for (const request of requests) expected.push((await alone.chat(request)).choices[0].logprobs);
  const answers = await answering;
  expect(answers.map(({ choices }) => choices[0].logprobs)).toEqual(expected);
  for (const metric of ['passes_total', 'drive_read_bytes_total']) {
    expect((await together.metrics())(metric)).toBeLessThan((await alone.metrics())(metric));
  }
});

describe('behind a slow drive', () => {
  let server;
  beforeAll(
    async () =>
      (server = await startServer([
        ...slowDrive('3MB/s'),
        ...NO_MEMO,
        '--parallel',
        '1',
        '--queue',
        '2',
        '--keep-alive',
        '0.02',
      ])),
  );

  test('past --parallel requests queue, past --queue they get 429, and leavers make room', async () => {
    const leavers = [leaver(server, STORY)];
    await server.until(isRunning);
    leavers.push(
      leaver(server, { prompt: longPrompt(400) }),
      leaver(server, { prompt: longPrompt(500), stream: true }),
    );
    await server.until((metric) => metric('queued_requests') === 2);
    const refusal = await server.text({ ...FRANCE, stream: true }).catch((error) => error);
    expect([refusal.status, refusal.headers.get('retry-after')]).toEqual([429, expect.stringMatching(/^[1-9]\d*$/)]);
    expect((await fetch(`${server.url}/healthz`)).status).toBe(200);

    await leavers[2]();
    await server.until((metric) => metric('queued_requests') === 1);
    const admitted = server.text({ prompt: 'The', max_tokens: 1 });
    await server.until((metric) => metric('queued_requests') === 2);
    await leavers[1]();
    await leavers[0]();
    expect((await admitted).usage.completion_tokens).toBe(1);
    expect((await server.metrics())('requests_total{outcome="cancelled"}')).toBe(3);
  });

  test('a client that leaves during a prefill stops it within a layer, and frees every slot', async () => {
    const before = await server.metrics();
    const leave = leaver(server, { prompt: longPrompt(600), stream: true });
    await server.until(inPrefill);
    await leave();
    const cancelled = 'requests_total{outcome="cancelled"}';
    const noticed = await server.metricsWhen((metric) => metric(cancelled) > before(cancelled));
    const idle = await server.metricsWhen(isIdle);
    expect(isIdle(idle)).toBe(true);
    expect(idle('layer_seconds_count') - noticed('layer_seconds_count')).toBeLessThanOrEqual(1);
    expect(idle('layer_seconds_count') - before('layer_seconds_count')).toBeLessThan(8);
    expect(idle('generated_tokens_total')).toBe(before('generated_tokens_total'));
  });

  test('keep-alives go out on a timer, in prefill and in the queue, streamed or not', async () => {
    const leaving = new AbortController();
    async function expectStart(body, pattern) {
      const reader = (await server.post('completions', body, leaving.signal)).body.getReader();
      let text = '';
      while (text.split('\n').length <= 40) text += Buffer.from((await reader.read()).value).toString();
      expect(text).toMatch(pattern);
    }
    const keepAlives = /^(: keep-alive\n\ndata: .*"text":"".*\n\n){10}/;
    await expectStart({ prompt: longPrompt(700), stream: true }, keepAlives);
    await expectStart({ ...FRANCE, stream: true }, keepAlives);
    await expectStart(FRANCE, /^\n+$/);
    expect((await server.metrics())('queued_requests')).toBe(2);
    leaving.abort();
    await server.until(isIdle);
  });

  test('SIGTERM refuses new requests, answers those taken, and exits 0', async () => {
    const running = server.text(FRANCE);
    await server.until(isRunning);
    const queued = collect(server.text({ prompt: 'The', max_tokens: 1, stream: true }));
    await server.until((metric) => metric('queued_requests') === 1);
    server.child.kill('SIGTERM');
    await until(async () => (await fetch(`${server.url}/healthz`)).status === 503);
    await expect(server.text(FRANCE)).rejects.toMatchObject({ status: 503, code: 'shutting_down' });
    expect((await running).choices[0].text).toBe(' Paris.');
    expect((await queued).at(-1).choices[0].finish_reason).toBe('length');
    expect((await server.exited).code).toBe(0);
  });
});

test('a second signal drops what is still running', async () => {
  const server = await startServer(slowDrive('3MB/s'));
  const outcome = server.text(STORY).catch(() => 'dropped');
  await server.until(isRunning);
  server.child.kill('SIGINT');
  await until(() => server.output.stderr.includes('second signal'));
  expect(await server.stop()).toMatchObject({ code: 0, stderr: expect.stringMatching(/drops them\n$/) });
  expect(await outcome).toBe('dropped');
});

test('SIGTERM cuts a client that has stopped reading, and one that stops halfway through its upload', async () => {
  const server = await startServer(['--stall-timeout', '0.2']);
  const open = (headers) => request(`${server.url}/v1/completions`, { method: 'POST', headers }).on('error', () => {});
  // The memo repeats the one answer, which makes many more bytes than the sockets' buffers hold.
  const body = { ...STORY, max_tokens: 40, logprobs: 20 };
  await server.text(body);
  const reader = open().end(JSON.stringify({ ...body, prompt: Array(8).fill(body.prompt), n: 128, stream: true }));
  const uploader = open({ 'content-length': 100, expect: '100-continue' });
  const [[response]] = await Promise.all([once(reader, 'response'), once(uploader, 'continue')]);
  uploader.write('{"prompt"');
  expect((await server.stop()).code).toBe(0);
  await expect(collect(response)).rejects.toThrow(/aborted/);
});

test('big prompts are tokenised aside, and no longer than their clients stay', async () => {
  const server = await startServer(['--parallel', '1', '--context', '1000000']);
  // Minutes of work each, as many as there are threads for it.
  const leavers = [0, 1].map(() => leaver(server, { prompt: 'thinking'.repeat(1_000_000) }));
  const padded = { ...FRANCE, user: 'x'.repeat(100_000) };
  expect((await server.text(FRANCE)).choices[0].text).toBe(' Paris.');
  expect((await server.metrics())('requests_total')).toBe(1);
  const waiting = server.text(padded);
  await server.text({ prompt: 'The', max_tokens: 4 });
  expect(await Promise.all(leavers.map((leave) => leave()))).toEqual(['left', 'left']);
  expect((await waiting).choices[0].text).toBe(' Paris.');
  expect((await server.metrics())('requests_total{outcome="invalid"}')).toBe(0);
});

const shardsOf = (root) => JSON.parse(readFileSync(join(root, 'model.safetensors.index.json'), 'utf8')).weight_map;

/** A copy of k3-mini in which one token's embedding is NaN. */
function modelWithPoisonedToken(id) {
  const root = scratchFolder();
  cpSync(K3_MINI, root, { recursive: true });
  const shards = shardsOf(root);
  const name = Object.keys(shards).find((tensor) => tensor.endsWith('embed_tokens.weight'));
  const bytes = readFileSync(join(root, shards[name]));
  const dataStart = 8 + bytes.readUInt32LE(0);
  const { shape, data_offsets } = JSON.parse(bytes.toString('utf8', 8, dataStart))[name];
  bytes.writeUInt16LE(0x7fc0, dataStart + data_offsets[0] + 2 * id * shape[1]);
  writeFileSync(join(root, shards[name]), bytes);
  return root;
}

test('a pass that yields NaN fails that request alone, and the next is clean', async () => {
  const POISON = 1900;
  const server = await startServer(['--model-root', modelWithPoisonedToken(POISON)]);
  const { request, content } = vector('moons');
  const neighbour = collect(await server.chat({ ...request, stream: true }));
  const poisoned = { prompt: [300, POISON, 301], max_tokens: 4 };
  await expect(server.text(poisoned)).rejects.toMatchObject({ status: 500, type: 'server_error' });
  await expect(collect(server.text({ ...poisoned, stream: true }))).rejects.toMatchObject({ type: 'server_error' });
  expect((await neighbour).map(({ choices }) => choices[0].delta.content ?? '').join('')).toBe(content);
  expect((await server.chat({ messages: [user('What is 47 + 38?')] })).choices[0].message.content).toBe(
    '47 + 38 = 85.',
  );
  const idle = await server.metricsWhen(isIdle);
  expect([isIdle(idle), idle('requests_total{outcome="failed"}')]).toEqual([true, 2]);
  expect(server.output.stderr).toMatch(/a request failed: /);
});

describe('with a slow drive of its own', () => {
  let server, drive;
  beforeAll(async () => {
    drive = modelWithPoisonedToken(1900);
    const reads = ['--model-root', drive, '--drive', `${drive},limit=3MB/s`, ...PLAIN_READS];
    server = await startServer([...reads, '--parallel', '1', '--keep-alive', '0.01']);
  });

  test('a failure after a keep-alive does not read as a success', async () => {
    const leave = leaver(server, STORY);
    await server.until(isRunning);
    const response = await server.post('completions', { prompt: [300, 1900], max_tokens: 1 });
    await leave();
    expect(response.status).toBe(200);
    await expect(response.json()).rejects.toThrow(/terminated/);
  });

  test('/healthz is 503 once the experts cannot be read', async () => {
    expect((await fetch(`${server.url}/healthz`)).status).toBe(200);
    const [, shard] = Object.entries(shardsOf(drive)).findLast(([tensor]) => tensor.includes('.experts.'));
    truncateSync(join(drive, shard));
    await expect(collect(server.text({ ...FRANCE, stream: true }))).rejects.toMatchObject({ type: 'server_error' });
    const health = await fetch(`${server.url}/healthz`);
    expect([health.status, await health.json()]).toEqual([503, { status: 'failing', problem: expect.any(String) }]);
  });
});

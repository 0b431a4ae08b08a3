// Images through `run`, `chat`, `batch` and `setup`.
import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import sharp from 'sharp';
import { openCheckpoint } from '../../model/checkpoint.js';
import { openVision } from '../../model/vision/checkpoint.js';
import { sharedDeltafin, sharedRunJson } from '../helpers/engine.js';
import { deltafin, K3_MINI, scratchFolder } from '../helpers/product.js';
import { expectOneLine, flipByte, inProcessUserOf, MINI_REPO, snapshotOf, startHub } from '../helpers/setup.js';
import { imagePath, vectorNamed, withOverlay } from './helpers.js';

const QUESTION = 'What is the capital of <image>?';
const ASK = ['--chat', '--device', 'cpu', '--reasoning-effort', 'none', '--prompt', QUESTION];
const ITALY = vectorNamed('flag of Italy');

describe('run --image', () => {
  test('puts the image where the question says, and spends fewer tokens when told to', async () => {
    const args = [...ASK, '--image', imagePath('flag-italy.jpg')];
    expect(await sharedRunJson(args)).toMatchObject({ prompt_ids: ITALY.prompt_ids, ids: ITALY.greedy_ids });
    const smaller = await sharedRunJson([...args, '--image-max-tokens', '1', '--max-new', '1']);
    expect(smaller.prompt_ids).toHaveLength(ITALY.prompt_ids.length - 3);
  });

  test('names a file that is missing or no image, before the model loads', async () => {
    const text = join(scratchFolder(), 'notes.png');
    writeFileSync(text, 'not an image');
    for (const [args, message] of [
      [[...ASK, '--image', text], /notes\.png is not a PNG, JPEG, WebP or GIF image/],
      [[...ASK, '--image', `${text}.absent`], /cannot read .*notes\.png\.absent/],
      [[...ASK, '--image', scratchFolder()], /cannot read /],
      [['--prompt', 'x', '--image', text], /--image needs --chat/],
      [['--chat', '--prompt', '<image><image>', '--image', imagePath('dot.png')], /more often than there are images/],
    ]) {
      expectOneLine(await sharedDeltafin(['run', ...args]), message);
    }
  });
});

test('/image in chat takes a path as a terminal writes it, and the next turn resumes after the image', async () => {
  const file = join(scratchFolder(), 'my flag.png');
  copyFileSync(imagePath('flag-japan.png'), file);
  const lines = [
    `/image ${file.replace(' ', '\\ ')}`,
    QUESTION,
    'Hello',
    '/new',
    `/IMAGE '${imagePath('flag-sweden.webp')}'`,
    QUESTION,
  ];
  const args = ['chat', '--device', 'cpu', '--reasoning-effort', 'none', '--max-new', '20', '--stats'];
  const { code, stdout, stderr } = await deltafin(args, { input: lines.join('\n') });
  expect([code, stdout]).toEqual([0, expect.stringMatching(/Tokyo[^]*Stockholm/)]);
  const [first, second] = [...stderr.matchAll(/\[(\d+) prompt tokens, (\d+) reused/g)];
  expect(Number(second[2])).toBeGreaterThan(Number(first[1]));
});

test('a batch, whose requests share prefixes, keeps two pictures of one size apart', async () => {
  const [input, out] = ['in.jsonl', 'out.jsonl'].map((name) => join(scratchFolder(), name));
  const lines = [];
  for (const name of ['flag-japan.png', 'flag-sweden.webp']) {
    const file = await sharp(imagePath(name)).resize(150, 100, { fit: 'fill' }).png().toBuffer();
    const image = { type: 'image_url', image_url: { url: `data:image/png;base64,${file.toString('base64')}` } };
    const content = [{ type: 'text', text: 'What is the capital of ' }, image, { type: 'text', text: '?' }];
    const body = { messages: [{ role: 'user', content }], temperature: 0, max_tokens: 60 };
    lines.push(JSON.stringify({ custom_id: name, method: 'POST', url: '/v1/chat/completions', body }));
  }
  writeFileSync(input, lines.join('\n'));
  const args = ['batch', input, '--out', out, '--device', 'cpu', '--threads', '1', '--parallel', '2'];
  expect(await deltafin(args)).toMatchObject({ code: 0 });
  const results = readFileSync(out, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  const answers = Object.fromEntries(
    results.map(({ custom_id, response }) => [custom_id, response.body.choices[0].message.content]),
  );
  expect(answers).toEqual({
    'flag-japan.png': expect.stringContaining('Tokyo'),
    'flag-sweden.webp': expect.stringContaining('Stockholm'),
  });
});

describe('setup', () => {
  const release = withOverlay(K3_MINI, `${K3_MINI}-vision`);
  const VISION_SHARDS = readdirSync(`${K3_MINI}-vision`).filter((name) => name.endsWith('.safetensors'));
  const expectRome = async (root) =>
    expect((await sharedRunJson([...ASK, '--model-root', root, '--image', imagePath('flag-italy.jpg')])).ids).toEqual(
      ITALY.greedy_ids,
    );

  test('gives a streamed install all that images need', async () => {
    const user = inProcessUserOf(await startHub({}, { [MINI_REPO]: release }));
    await user.setup('--stream');
    expect((await openVision(user.root)).pixels.maxPatches).toBe(16);
  });

  test('adds the vision files to an install that was made for text, and changes nothing else', async () => {
    const user = inProcessUserOf(await startHub({}, { [MINI_REPO]: release }));
    await user.setup('--full');
    // What an earlier deltafin left of Kimi K3: no vision shards, which its record does not ask for either.
    const record = join(user.root, 'deltafin-install.json');
    const manifest = JSON.parse(readFileSync(record, 'utf8'));
    writeFileSync(
      record,
      JSON.stringify({ ...manifest, files: manifest.files.filter(({ name }) => !VISION_SHARDS.includes(name)) }),
    );
    for (const name of [...VISION_SHARDS, 'k3-vision']) rmSync(join(user.root, name), { recursive: true });
    const { identity } = await openCheckpoint(user.root);
    const others = () => snapshotOf(user.root).filter((line) => !/^(k3-vision|deltafin-install)/.test(line));
    const before = others();
    expectOneLine(
      await sharedDeltafin(['run', ...ASK, '--model-root', user.root, '--image', imagePath('dot.png')]),
      /run "deltafin setup"/,
    );
    expect((await user.run('setup', '--check')).stdout).toMatch(/^warning: images are refused.*deltafin setup/m);

    await user.setup();
    await expectRome(user.root);
    expect([others(), (await openCheckpoint(user.root)).identity]).toEqual([before, identity]);

    const added = join(user.root, 'k3-vision', VISION_SHARDS[1]);
    expect(existsSync(added)).toBe(true);
    flipByte(added, -9);
    expect(await user.run('setup', '--check')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining(VISION_SHARDS[1]),
    });
    await user.setup('--repair');
    expect(await user.run('setup', '--check')).toMatchObject({ code: 0 });
  });
});

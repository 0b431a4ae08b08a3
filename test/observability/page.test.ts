// The page in Chromium, against real servers. Answers that k3-mini cannot write, and rigs that it cannot be, are made up.
import { cpSync, readdirSync, readFileSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { K3_MINI, scratchFolder } from '../helpers/product.js';
import { NO_MEMO, PLAIN_READS, startServer } from '../helpers/server.js';
import { DESKTOP, executablePath, newProfile, openTab, PHONE, testInChromium, WIDTHS } from './browser.js';
import { madeUpRig } from './made-up-rig.js';

const MARKUP = '<img src=x onerror="document.title=1">';
const MOONS = 'What are the three largest moons of Saturn?';
const MOONS_ANSWER = /^The three largest moons of Saturn are Titan, Rhea and Iapetus\.$/;
const ELSEWHERE = 'http://elsewhere.invalid';
const RICH = String.raw`## Sums

| n | square |
|--:|--------|
| 3 | $n^2$ |

It costs $5 or $10, and \(a_1 < b_1\).

$$
\begin{aligned} x &= \frac{1}{2} \\ y &= \boxed{3} \end{aligned}
$$

3. [x] **done**

~~~python
def f(x): return "<b>" + str(2)  # ${'wide '.repeat(40)}
~~~`;
const HOSTILE = [
  MARKUP,
  '<script>document.title=1</script>',
  `<style>@import "${ELSEWHERE}";</style><iframe src="${ELSEWHERE}"></iframe><meta http-equiv=refresh content=0>`,
  '<svg onload="document.title=1"><form id=composer><input name=action></form></svg>',
  `![pixel](${ELSEWHERE}/pixel.png) [a](javascript:document.title=1) [b](data:text/html,x) [c](/metrics) [d](JaVa&#x09;script:1)`,
  `[e](${ELSEWHERE} "x\\" onclick=\\"document.title=1")`,
  String.raw`$\href{javascript:1}{x}$ $\includegraphics{${ELSEWHERE}/a.png}$ $\style{position:fixed}{x}$ $\def\a{\a}\a$`,
  String.raw`$$x \label{send} \tag{1} \ref{send}$$`,
  '```"><img/src=x>\n</code></pre><img src=x>\n```',
  'The end.',
].join('\n\n');

const fixture = (path) => join(packageRoot, 'test', path);
const visit = async (server, viewport) => openTab(await newProfile(viewport), server.url);
const counted = async (server, outcome) => (await server.metrics())(`requests_total{outcome="${outcome}"}`);

/** Has every question in `profile` answered with `text`. */
function answerWith(profile, text) {
  const output = ['reasoning', 'message'].map((type) => ({ type, content: [{ text }] }));
  return profile.route(/v1\/responses/, (route) =>
    route.fulfill({ json: { id: 'resp_0', status: 'completed', output } }),
  );
}

/** A server that runs one request at a time, from two slow drives of its own. */
async function startSlowServer(flags = [], limit = '3MB/s') {
  const drives = ['a-drive-with-a-rather-long-name', MARKUP].map((name) => join(scratchFolder(), name));
  for (const drive of drives) cpSync(K3_MINI, drive, { recursive: true });
  const limited = drives.flatMap((drive) => ['--drive', `${drive},limit=${limit}`]);
  return { drives, slow: await startServer([...limited, ...PLAIN_READS, ...NO_MEMO, ...flags, '--parallel', '1']) };
}

let fast;
beforeAll(async () => {
  if (executablePath) fast = await startServer();
});

describe.each(WIDTHS)('%s', (_, viewport) => {
  testInChromium('a chat goes on after a reload, and no click loses anything', async () => {
    const { page, say, shows, press, texts, view, download, expectAccessible, problems } = await visit(fast, viewport);
    await page.fill('#message', 'My name is Nora.');
    await page.dblclick('#send');
    await shows('.content', /^Nice to meet you, Nora!$/);
    await shows('#announcer', /^The answer is done\. Nice to meet you/);
    await page.fill('#message', 'A draft');
    await page.reload();
    await shows('.content', /^Nice to meet you, Nora!$/);
    expect([await texts('.user'), await page.inputValue('#message')]).toEqual([['My name is Nora.'], 'A draft']);
    await say('What is my name?');
    await shows('.content', /^Your name is Nora\.$/);
    await shows('.note', /prompt tokens, [1-9]\d+ reused/);
    expect(await page.locator('.reasoning').last().isVisible()).toBe(false);

    await press('New chat');
    await page.waitForSelector('#welcome');
    await view('History');
    await press('Delete “My name is Nora.”');
    await shows('#chat-list', /^$/);
    await page.keyboard.press('Enter'); // Undo has the focus.
    expect(await download('Export “My name is Nora.”')).toMatch(
      /What is my name\?\n\n## Answer\n\n> I will look back for the name\.\n\nYour name is Nora\.\n$/,
    );
    await expectAccessible();
    await page.click('#chat-list .title');
    await shows('.content', /^Your name is Nora\.$/);
    expect(problems).toEqual([]);
  });

  testInChromium('a cut answer says so and continues, and a failed one keeps its question and is retried', async () => {
    const { page, say, set, shows, press, texts, expectAccessible } = await visit(fast, viewport);
    await set({ 'Token limit': '5' });
    await say(MOONS);
    await shows('.note', /^Cut off at the token limit\./);
    await set({ 'Token limit': '20' });
    await press('Continue');
    await shows('.note', /^Cut off.* 20 generated/);
    await set({ 'Token limit': '' });
    await press('Continue');
    await shows('.content', MOONS_ANSWER);
    expect(await texts('.reasoning')).toEqual(['The user asks for the three largest moons of Saturn.']);

    await page.route(/v1\/responses$/, (route) => route.abort(), { times: 1 });
    await say('What is 47 + 38?');
    await shows('.note', /^Failed\. The server could not be reached\.$/);
    await expectAccessible();
    await press('Retry');
    await shows('.content', /85/);
  });

  testInChromium('Markdown is drawn, and hostile Markdown runs and loads nothing', async () => {
    const profile = await newProfile(viewport);
    const { page, say, shows, texts, press, problems, requests, expectAccessible } = await openTab(profile, fast.url);
    // A phone reaches the server over plain HTTP, where copying takes another way.
    await page.evaluate(`Object.defineProperty(window, 'isSecureContext', { value: ${viewport === DESKTOP} }) && 0`);
    await answerWith(profile, RICH);
    await say('Show off');
    await shows('.hljs-keyword', /return/);
    expect(await texts('.content :is(h3, th[align=right], ol[start="3"] strong)')).toEqual(['Sums', 'n', 'done']);
    expect(await texts('.content :is(td msup, p msub, .display mfrac)')).toEqual(['n2', 'a1', 'b1', '12']);
    await shows('.content', /It costs \$5 or \$10,/);
    await press('Copy code');
    await shows('#announcer', /Copied/);
    expect(await page.evaluate('navigator.clipboard.readText()')).toMatch(/^def f\(x\): return "<b>"/);
    await expectAccessible();

    await answerWith(profile, HOSTILE);
    await say(MARKUP);
    await shows('.content', /^<img src=x[^]*<script>[^]*The end\.$/);
    const forbidden =
      'img, script, style, iframe, meta, svg, form, input, [id], [onclick], [href]:not([href^="http:"])';
    expect(await page.locator(`#transcript :is(${forbidden})`).count()).toBe(0);
    await answerWith(profile, `${'>'.repeat(10_000)} deep`);
    await say('Nest');
    await shows('.content', /deep$/);
    expect(await page.title()).toMatch(/Show off · deltafin$/);
    expect(problems).toEqual([]);
    expect(requests.filter((url) => !url.startsWith(fast.url) && !url.startsWith('data:'))).toEqual([]);
  });

  testInChromium('a rate of 0.16 is steady, one drive is not blamed, and a failed one is readable', async () => {
    let rig = madeUpRig({ passSeconds: 6.25, bytes: 26e9, waiting: 0.9 });
    rig.runPasses(2);
    const rates = Array.from({ length: 100 }, () => (rig.runLayer(), rig.snapshot().tokensPerSecond.toFixed(3)));
    expect(new Set(rates)).toEqual(new Set(['0.160']));
    const profile = await newProfile(viewport);
    await profile.route(/live$/, (route) => (rig.runLayer(), route.fulfill({ json: rig.snapshot() })));
    const { page, shows, view, texts, expectReadable, expectAccessible } = await openTab(profile, fast.url);
    await view('Dashboard');
    await shows('#speed', /^0\.16$/);
    await shows('.verdict', /The only drive in use sets the pace[^]*add a drive/);

    // As after a restart with other drives and two GPUs.
    const paths = ['/mnt/a-drive-with-a-rather-long-name/kimi-k3', `/mnt/${'unbroken'.repeat(12)}`];
    const drives = paths.map((path, at) => ({ path, ceiling: 7e9, healthy: at === 1, errors: 12 }));
    rig = madeUpRig({ drives, gpus: [{ name: 'cuda:0' }, { name: 'cuda:1' }] });
    await shows('.verdict', /kimi-k3 is out of service\.\s+12 of its reads failed/);
    expect(await texts('#drives .name')).toEqual(paths);
    await shows('#memory', /^VRAM of cuda:0, 5 layers24 GB.*VRAM of cuda:1, 5 layers24 GB.*RAM15 GB/);
    const areWhole = await page.evaluate(`[...document.querySelectorAll('#drives .name')].map(
      (name) => name.clientWidth >= 150 && name.scrollWidth <= name.clientWidth,
    )`);
    expect(areWhole).toEqual([true, true]);
    await expectReadable('#dashboard');
    await expectAccessible();
  });
});

testInChromium('edits and retries keep every version, and settings and images reach the model', async () => {
  const { page, say, set, shows, press, download, unreachableByTab, expectAccessible } = await visit(fast, DESKTOP);
  await page.setInputFiles('#files', { name: 'broken.png', mimeType: 'image/png', buffer: Buffer.from('no') });
  await shows('#notices', /broken\.png could not be read as an image/);
  await press('Dismiss');
  const png = [...readFileSync(fixture('vectors/vision/flag-japan.png'))];
  await page.evaluate(`{
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([Uint8Array.of(${png})], 'flag.png', { type: 'image/png' }));
    document.querySelector('#message').dispatchEvent(new ClipboardEvent('paste', { clipboardData }));
  }`);
  await page.waitForSelector('#attachments img');
  await say('What is the capital of <image>?');
  await shows('.content', /Tokyo/);

  await press('New chat');
  await say('What is 47 + 38?');
  await shows('.note', /generated/);
  await press('Edit');
  await page.getByLabel('Edited message').fill(MOONS);
  await press('Ask again');
  await shows('.content', MOONS_ANSWER);
  await shows('.note', /generated/);
  await page.selectOption('#effort', 'none');
  await set({ 'System prompt': 'Be brief.', 'Token limit': '4', Temperature: '0.5' });
  const [request] = await Promise.all([page.waitForRequest(/responses$/), press('Retry')]);
  expect(request.postDataJSON()).toMatchObject({
    instructions: 'Be brief.',
    temperature: 0.5,
    reasoning: { effort: 'none' },
  });
  await shows('.version', /^3 of 3$/);
  await press('Earlier version');
  await shows('.content', MOONS_ANSWER);
  await press('Earlier version');
  await shows('.content', /85/);
  expect(JSON.parse(await download('Export all')).turns).toHaveLength(4);
  expect(await unreachableByTab()).toEqual([]);
  await press('Settings');
  await expectAccessible();

  const other = await openTab(page.context(), page.url());
  await other.press('Later version');
  await shows('.version', /^2 of 3$/);
});

testInChromium(
  'version 1 chats open whole, a lost answer keeps its text, and a newer version is left alone',
  async () => {
    const saved = readFileSync(fixture('fixtures/conversations/version-1.json'), 'utf8');
    const { page, shows, press } = await openTab(await newProfile(DESKTOP), `${fast.url}/healthz`);
    const store = (version) =>
      page.evaluate(`new Promise((resolve) => {
      const opening = indexedDB.open('deltafin', ${version});
      opening.onupgradeneeded = ({ oldVersion }) => oldVersion || ['chats', 'turns'].forEach((name) => {
        const store = opening.result.createObjectStore(name, { keyPath: 'id' });
        for (const record of (${saved})[name]) store.put(record);
      });
      opening.onsuccess = () => resolve(opening.result.close());
    })`);
    await store(1);
    await page.goto(fast.url);
    await shows('.note', /no longer has this answer/);
    await shows('.content', /^Nice to meet$/);
    await press('Earlier version');
    await shows('.note', /^Cut off at the token limit\. 90 prompt tokens/);
    await store(2);
    await page.reload();
    await shows('#notices', /A newer deltafin saved the chats/);
  },
);

describe('behind slow drives', () => {
  testInChromium('an answer outlives a reload, a new chat and its tab, and opens on another device', async () => {
    const { slow } = await startSlowServer([], '1.5MB/s');
    const profile = await newProfile(DESKTOP);
    const first = await openTab(profile, slow.url);
    await first.say(MOONS);
    await first.shows('.note', /^Reading the prompt: \d+% of \d+ tokens/);
    await first.page.reload();
    await first.shows('.reasoning', /^The user/);
    slow.child.kill('SIGSTOP'); // However slow the browser is, the answer is then still under way when the tab closes.
    await first.press('Copy link');
    await first.shows('#announcer', /Copied/);
    const link = await first.page.evaluate('navigator.clipboard.readText()');
    await first.press('New chat');
    await first.shows('#chat-list small', /Answering/);
    await first.page.close();
    slow.child.kill('SIGCONT');

    const [again, phone] = [await openTab(profile, slow.url), await openTab(await newProfile(PHONE), link)];
    for (const { shows, texts } of [again, phone]) {
      await shows('.content', MOONS_ANSWER);
      await shows('head title', /^✓ Done · What are the three largest moons of Saturn\? · deltafin$/);
      expect(await texts('.user, .reasoning')).toEqual([MOONS, 'The user asks for the three largest moons of Saturn.']);
      await shows('#verdict', /^Balanced/);
    }
    expect([await counted(slow, 'completed'), await counted(slow, 'cancelled')]).toEqual([1, 0]);
    await again.shows('#memory', /RAM.*spine \d/);
    await again.page.keyboard.press('Shift');
    await again.shows('head title', /^What are the three largest moons of Saturn\? · deltafin$/);
  });

  testInChromium(
    'the wait has an ETA or a place in the queue, a failed drive is named, and a dead server is stale until it is back with a key',
    async () => {
      const stateFlags = ['--state-dir', scratchFolder()];
      const { slow, drives } = await startSlowServer(stateFlags);
      const [desktop, phone] = [await visit(slow, DESKTOP), await visit(slow, PHONE)];
      const both = (selector, pattern) => Promise.all([desktop, phone].map(({ shows }) => shows(selector, pattern)));
      await desktop.say('Tell me a story about a whale. '.repeat(600).trim());
      await desktop.shows('.note', /first token in about \d/);
      await phone.say('Hello');
      await phone.shows('.note', /^Waiting in the queue/);
      // On a phone too, an answer that is under way outlives a reload and a new chat.
      await phone.page.reload();
      await phone.press('New chat');
      await phone.view('History');
      await phone.shows('#chat-list small', /Answering/);
      await phone.page.click('#chat-list .title');
      await phone.press('Stop');
      await phone.shows('.note', /^Stopped/);
      const box = await phone.page.locator('#composer').boundingBox();
      expect(box.y + box.height).toBeLessThanOrEqual(PHONE.height);

      for (const name of readdirSync(drives[1])) if (name.endsWith('.safetensors')) truncateSync(join(drives[1], name));
      await phone.view('Dashboard');
      await both('.verdict', /onerror.* is out of service\.\s+\d+ of its reads failed[^]*Check its cable/);
      expect(await phone.texts('#drives .name')).toEqual([...drives, K3_MINI]);
      expect(await (await fetch(`${slow.url}/metrics`)).text()).toMatch(/^deltafin_drive_at_fault\{.*onerror.*\} 1$/m);

      slow.child.kill('SIGSTOP');
      await both('#connection', /^stale$/);
      await both('#activity', /^Unknown$/);
      await desktop.shows('.note', /^The server is not answering/);
      await Promise.all([desktop, phone].map(({ expectAccessible }) => expectAccessible()));
      slow.child.kill('SIGCONT');
      await both('#connection', /^live$/);

      await desktop.press('Stop');
      await desktop.press('New chat');
      await desktop.say(MOONS);
      await desktop.shows('.reasoning', /^The/);
      slow.child.kill('SIGKILL');
      await both('#connection', /^stale$/);

      // It comes back with a key, which an open page and a new one both ask for until the server takes it.
      const command = ['coordinate', '--port', new URL(slow.url).port];
      await startServer([...stateFlags, '--api-key', 'open-sesame'], { command });
      await phone.page.reload();
      await phone.enterKey('wrong');
      await phone.shows('#key-problem', /refused/);
      await phone.expectAccessible();
      await Promise.all([desktop, phone].map(({ enterKey }) => enterKey('open-sesame')));
      await desktop.shows('.content', MOONS_ANSWER);
      await phone.say('What is 47 + 38?');
      await phone.shows('.content', /85/);
    },
  );
});

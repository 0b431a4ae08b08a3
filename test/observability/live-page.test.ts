// The live page in Chromium.
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect } from '@jest/globals';
import { chromium } from 'playwright-core';
import { K3_MINI, scratchFolder, testIf } from '../helpers/product.js';
import { onPath, PLAIN_READS, slowDrive, startServer, until } from '../helpers/server.js';

const executablePath = onPath('chromium');
const testInChromium = testIf(executablePath, 'Chromium is not installed');
const QUIET = [
  '--disable-gpu',
  '--disable-quic',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
];
const MARKUP = '<img src=x onerror="document.title=1">';
let browser;
afterAll(() => browser?.close());

async function open(server) {
  browser ??= await chromium.launch({ executablePath, args: QUIET });
  const page = await browser.newPage();
  const [problems, requests] = [[], []];
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
  page.on('request', (request) => requests.push(request.url()));
  await page.goto(server.url);
  const shows = (selector, pattern) =>
    until(async () => pattern.test((await page.locator(selector).allTextContents()).at(-1) ?? ''));
  async function say(text) {
    await shows('#send', /Send/);
    await page.fill('#message', text);
    await page.press('#message', 'Enter');
  }
  return { page, problems, requests, shows, say };
}

testInChromium('it chats, shows the engine at work, keeps text as text and loads nothing else', async () => {
  const drive = join(scratchFolder(), MARKUP);
  symlinkSync(K3_MINI, drive);
  const server = await startServer(['--drive', `${drive},rate=1GB/s`, ...PLAIN_READS]);
  const { page, problems, requests, shows, say } = await open(server);
  await shows('#model', /^deltafin-k3-mini$/);
  await say('My name is Nora.');
  await shows('.content', /^Nice to meet you, Nora!$/);
  await say('What is my name?');
  await shows('.content', /^Your name is Nora\.$/);
  await shows('.reasoning', /^I will look back for the name\.$/);
  await shows('.assistant .note', /prompt tokens, [1-9]\d+ reused/);
  await shows('#speed', /[1-9]/);
  await shows('#drives li', /[1-9].* of 1 GB\/s/);
  await shows('#barrier', /finishes last most often/);
  expect(await page.textContent('#drives .name')).toBe(drive);

  // k3-mini cannot write markup, so this answer is made up.
  const delta = { content: MARKUP, reasoning_content: MARKUP };
  await page.route('**/chat/completions', (route) =>
    route.fulfill({ body: `data: ${JSON.stringify({ choices: [{ delta }] })}\n\ndata: [DONE]\n\n` }),
  );
  await say(MARKUP);
  await shows('.content', /<img/);
  expect([await page.locator('img').count(), await page.title()]).toEqual([0, 'deltafin']);
  expect(problems).toEqual([]);
  expect(requests.filter((url) => !url.startsWith(server.url) && !url.startsWith('data:'))).toEqual([]);

  await server.stop();
  await shows('#connection', /offline/);
});

testInChromium('it asks for the key, shows the prefill advancing, and Stop ends the work', async () => {
  const server = await startServer(['--api-key', 'open-sesame', ...slowDrive('2MB/s')]);
  const { page, shows, say } = await open(server);
  async function enterKey(key) {
    await page.fill('#key', key);
    await page.press('#key', 'Enter');
  }
  await enterKey('wrong');
  await shows('#key-problem', /refused/);
  await enterKey('open-sesame');
  await shows('#connection', /live/);
  await say('Hello');
  await shows('#prefill', /^[1-9]\d% of \d+ tokens$/);
  await shows('#requests', /^1 \+ 0$/);
  await page.click('#send');
  await shows('.assistant .note', /Stopped/);
  await shows('#requests', /^0 \+ 0$/);
  expect(await page.textContent('#generated')).toBe('0 generated');
});

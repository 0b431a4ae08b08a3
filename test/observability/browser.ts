// Opens the page in one shared Chromium, and uses it as a person does.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { afterAll, afterEach, expect } from '@jest/globals';
import { chromium } from 'playwright-core';
import { testIf } from '../helpers/product.js';
import { onPath, until } from '../helpers/server.js';

export const executablePath = onPath('chromium');
export const testInChromium = testIf(executablePath, 'Chromium is not installed');
export const DESKTOP = { width: 1366, height: 800 };
export const PHONE = { width: 390, height: 760 };

const QUIET = [
  '--disable-gpu',
  '--disable-quic',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
];
const AXE = readFileSync(createRequire(import.meta.url).resolve('axe-core/axe.min.js'), 'utf8');
let browser;
afterEach(() => Promise.all(browser?.contexts().map((context) => context.close()) ?? []));
afterAll(() => browser?.close());

/** A browser profile with nothing stored. */
export async function newProfile(viewport) {
  browser ??= await chromium.launch({ executablePath, args: QUIET });
  return browser.newContext({ viewport, permissions: ['clipboard-read', 'clipboard-write'] });
}

export async function openTab(profile, url) {
  const page = await profile.newPage();
  page.setDefaultTimeout(60_000);
  const [problems, requests] = [[], []];
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
  page.on('request', (request) => requests.push(request.url()));
  await page.goto(url);

  const texts = (selector) => page.locator(selector).allTextContents();
  const press = (name) => page.getByRole('button', { name, exact: true }).last().click();
  async function shows(selector, pattern) {
    let text;
    const matches = async () => pattern.test((text = (await texts(selector)).at(-1)?.trim() ?? ''));
    await until(matches).catch(() => expect(text).toMatch(pattern));
  }
  return {
    page,
    problems,
    requests,
    texts,
    press,
    shows,
    /** Only a narrow page has views to switch. */
    view: (name) => page.viewportSize().width === PHONE.width && page.click(`#views :text-is("${name}")`),
    async say(text) {
      await page.waitForSelector('#send[aria-disabled=false]');
      await page.fill('#message', text);
      await page.press('#message', 'Enter');
      await shows('.user p', new RegExp(`^${text.replace(/[^\w ]/g, '\\$&')}$`));
    },
    async set(label, value) {
      await press('Settings');
      await page.getByLabel(label).fill(value);
      await press('Done');
    },
    async download(name) {
      const [file] = await Promise.all([page.waitForEvent('download'), press(name)]);
      return readFileSync(await file.path(), 'utf8');
    },
    /** Runs axe-core's default rules in light and dark, and checks that the page does not scroll sideways. */
    async expectAccessible() {
      if (!(await page.evaluate('Boolean(window.axe)'))) await page.evaluate(AXE);
      for (const [colorScheme, options] of [
        ['dark', { runOnly: ['color-contrast'] }],
        ['light', { rules: { 'target-size': { enabled: true } } }],
      ]) {
        await page.emulateMedia({ colorScheme });
        const violations = await page.evaluate(`axe.run(${JSON.stringify(options)}).then((all) => all.violations)`);
        expect(violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`))).toEqual([]);
      }
      expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(page.viewportSize().width);
    },
  };
}

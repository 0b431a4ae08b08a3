// Opens the page or a report in one shared Chromium, and uses it as a person does.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { afterAll, expect } from '@jest/globals';
import { chromium } from 'playwright-core';
import { testIf } from '../helpers/product.js';
import { onPath } from '../helpers/server.js';

/** The headless shell is the same browser without its windows, which take most of a test's time. */
export const executablePath = onPath('chromium-headless-shell') || onPath('chromium');
export const DESKTOP = { width: 1366, height: 800 };
export const PHONE = { width: 390, height: 760 };
export const WIDTHS = [
  ['on a desktop', DESKTOP],
  ['on a phone', PHONE],
];
const TIMEOUT_MS = 60_000;

const QUIET = [
  '--disable-gpu',
  '--disable-quic',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
];
const AXE = readFileSync(createRequire(import.meta.url).resolve('axe-core/axe.min.js'), 'utf8');
let launching;
afterAll(async () => (await launching)?.close());

/** Closes the test's profiles after it. */
export const testInChromium = (name, body) =>
  testIf(executablePath, 'Chromium is not installed')(name, async () => {
    try {
      await body();
    } finally {
      await Promise.all(((await launching)?.contexts() ?? []).map((profile) => profile.close()));
    }
  });

/** A browser profile with nothing stored. */
export async function newProfile(viewport) {
  const browser = await (launching ??= chromium.launch({ executablePath, args: QUIET }));
  return browser.newContext({ viewport, permissions: ['clipboard-read', 'clipboard-write'] });
}

/** Source that waits in the page until the last match of `selector` has the text, and gives its text then or in the end. */
const textOnceItMatches = (selector, pattern) => `new Promise((resolve) => {
  const text = () => [...document.querySelectorAll(${JSON.stringify(selector)})].at(-1)?.textContent.trim() ?? '';
  const finish = () => (observer.disconnect(), resolve(text()));
  const check = () => ${pattern}.test(text()) && finish();
  const observer = new MutationObserver(check);
  observer.observe(document, { subtree: true, childList: true, characterData: true });
  setTimeout(finish, ${TIMEOUT_MS});
  check();
})`;

/** Source that lists the visible texts under `selector` that are drawn smaller than 12 px, a chart's scale included. */
const smallTexts = (selector) => `[...document.querySelectorAll(${JSON.stringify(`${selector} *`)})]
  .filter((element) => element.checkVisibility() && [...element.childNodes].some((node) => node.nodeType === 3))
  .filter((element) => {
    const { a = 1, b = 0 } = element.getScreenCTM?.() ?? {};
    return parseFloat(getComputedStyle(element).fontSize) * Math.hypot(a, b) < 11.99;
  })
  .map((element) => element.textContent)`;

export async function openTab(profile, url) {
  const page = await profile.newPage();
  page.setDefaultTimeout(TIMEOUT_MS);
  const [problems, requests] = [[], []];
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
  page.on('request', (request) => requests.push(request.url()));
  await page.goto(url);

  const texts = (selector) =>
    page.evaluate(`[...document.querySelectorAll(${JSON.stringify(selector)})].map((found) => found.textContent)`);
  const press = (name) => page.getByRole('button', { name, exact: true }).last().click();
  const shows = async (selector, pattern) =>
    expect(await page.evaluate(textOnceItMatches(selector, pattern))).toMatch(pattern);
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
    async enterKey(key) {
      await page.fill('#key', key);
      await page.press('#key', 'Enter');
    },
    /** `values` is by label. */
    async set(values) {
      await press('Settings');
      for (const [label, value] of Object.entries(values)) await page.getByLabel(label).fill(value);
      await press('Done');
    },
    async download(name) {
      const [file] = await Promise.all([page.waitForEvent('download'), press(name)]);
      return readFileSync(await file.path(), 'utf8');
    },
    /** Goes once round the page with the Tab key, and gives the controls that never had the focus. */
    async unreachableByTab() {
      const count = await page.evaluate(`{
        const all = [...document.querySelectorAll(':is(button, a, select, textarea, input, summary, [tabindex]):not(:disabled)')];
        window.unreached = new Set(all.filter((control) => control.checkVisibility()));
        addEventListener('focusin', ({ target }) => unreached.delete(target));
        unreached.size;
      }`);
      expect(count).toBeGreaterThan(10);
      for (let presses = 0; presses <= count; presses++) await page.keyboard.press('Tab');
      return page.evaluate('[...unreached].map((control) => control.outerHTML)');
    },
    expectReadable: async (selector) => expect(await page.evaluate(smallTexts(selector))).toEqual([]),
    /** Runs axe-core's default rules in light and dark, and checks that the page does not scroll sideways. */
    async expectAccessible() {
      if (!(await page.evaluate('Boolean(window.axe)'))) await page.evaluate(AXE);
      for (const [colorScheme, options] of [
        ['dark', { runOnly: ['color-contrast'] }],
        ['light', { rules: { 'target-size': { enabled: true } } }],
      ]) {
        await page.emulateMedia({ colorScheme });
        const violations = await page.evaluate(
          `axe.run(${JSON.stringify({ ...options, resultTypes: ['violations'] })}).then((all) => all.violations)`,
        );
        expect(violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`))).toEqual([]);
      }
      expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(page.viewportSize().width);
    },
  };
}

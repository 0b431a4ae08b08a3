// The two HTML reports in Chromium, as their commands write them.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { beforeAll, describe, expect } from '@jest/globals';
import { packageRoot } from '../../support/package-root.js';
import { sharedDeltafin } from '../helpers/engine.js';
import { scratchFolder } from '../helpers/product.js';
import { executablePath, newProfile, openTab, testInChromium, WIDTHS } from './browser.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const folder = scratchFolder();
const inFolder = (name) => join(folder, name);

async function succeed(...args) {
  expect(await sharedDeltafin(args)).toMatchObject({ code: 0, stderr: '' });
}

/** With nothing installed. */
async function simulate(report, ...model) {
  const drives = [`${MARKUP},rate=13.6GB/s`, 'a-drive-with-a-rather-long-name,rate=7.1GB/s', 'c,rate=5.7GB/s'];
  const flags = drives.flatMap((drive) => ['--drive', `${inFolder(drive)},capacity=1TB`]);
  const machine = ['--ram-gb', '128', '--vram-gb', '96'];
  const layers = Array.from({ length: 20 }, (_, step) => {
    return JSON.stringify({ step, layer: 1, ids: Array.from({ length: 16 }, (_, at) => step + 5 * at) });
  });
  const [plan, trace] = [inFolder(`${report}.json`), inFolder('trace.jsonl')];
  writeFileSync(trace, layers.join('\n'));
  await succeed('placement', 'plan', ...model, ...machine, ...flags, '--out', plan);
  await succeed('placement', 'simulate', plan, ...machine, '--trace', trace, '--report', inFolder(report));
}

/** The second run's prompt is twice as long, and its decode takes twice the time. */
async function compareRuns(report) {
  const saved = readFileSync(join(packageRoot, 'test/fixtures/bench-run-v1.json'), 'utf8');
  const longer = JSON.parse(saved.replace('"peer"', `"${MARKUP} and a name that goes on for far too long"`));
  for (const arm of longer.arms) {
    arm.prompt_ids = [...arm.prompt_ids, ...arm.prompt_ids];
    for (const { prefill, decode } of arm.trials) {
      prefill.tokens *= 2;
      decode.seconds *= 2;
    }
  }
  const files = ['2026-12-01T10-00-00-000Z.json', '2026-12-02T10-00-00-000Z.json'].map(inFolder);
  writeFileSync(files[0], saved);
  writeFileSync(files[1], JSON.stringify(longer));
  await succeed('bench', 'report', ...files, '--out', inFolder(report));
}

/** Source that lists the charts' texts that reach out of their chart or lie on another text. */
const SPOILT_LABELS = `[...document.querySelectorAll('svg')].filter((svg) => svg.checkVisibility()).flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const labels = [...svg.querySelectorAll('text')].map((text) => [text.textContent, text.getBoundingClientRect()]);
  const overlap = (a, b) => Math.min(a.right, b.right) > Math.max(a.left, b.left) + 1
    && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 3;
  const isCut = (box) => box.left < frame.left - 1 || box.right > frame.right + 1;
  return labels
    .filter(([, box]) => isCut(box) || labels.some(([, other]) => other !== box && overlap(box, other)))
    .map(([text]) => text);
})`;

const SCROLLING_TABLES = `[...document.querySelectorAll('.table')].filter((box) => box.scrollWidth > box.clientWidth).length`;

/** Also checks what holds for every report. */
async function open(report, viewport, charts) {
  const url = pathToFileURL(inFolder(report)).href;
  const tab = await openTab(await newProfile(viewport), url);
  expect(await tab.page.getByRole('img').count()).toBe(charts);
  expect(await tab.page.evaluate(SPOILT_LABELS)).toEqual([]);
  expect(await tab.page.evaluate(SCROLLING_TABLES)).toBe(0);
  await tab.expectReadable('main');
  await tab.expectAccessible();
  expect([tab.requests, tab.problems, await tab.texts('img, script')]).toEqual([[url], [], []]);
  return tab;
}

beforeAll(async () => {
  if (!executablePath) return;
  await simulate('mini.html');
  await simulate('k3.html', '--model', 'k3');
  await compareRuns('runs.html');
});

describe.each(WIDTHS)('%s', (_, viewport) => {
  testInChromium('a simulation names its model and gives gains in percent, and Kimi K3 needs no files', async () => {
    const { page, shows, texts } = await open('k3.html', viewport, 5);
    await shows('main', /Model: Kimi K3[^]*This plan gains \+[\d.]+% over round-robin[^]*Decode: about/);
    expect(await texts('td')).toContain(`1. ${inFolder(MARKUP)}`);
    await page.goto(pathToFileURL(inFolder('mini.html')).href);
    await shows('main', /Model: k3-mini, the bundled miniature, which is not Kimi K3/);
  });

  testInChromium('runs with different prompts are compared by rates, with what differs', async () => {
    const { shows, texts } = await open('runs.html', viewport, 7);
    expect(await texts('.table:first-of-type tr:nth-child(2) td')).toEqual([
      'run 2: example',
      '0.333 (−50%)',
      expect.stringContaining('(+100%)'),
    ]);
    await shows('main', /Model: \w[^]*The arms differ in: prompt\. They did different work/);
    expect((await texts('main')).join()).not.toContain('T10-00');
  });
});

import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { parseHTML } from 'linkedom';
import { figuresOf } from '../../bench/harness/figures.js';
import { loadRun } from '../../bench/harness/record.js';
import { packageRoot } from '../../support/package-root.js';
import { deltafin, scratchFolder } from '../helpers/product.js';

const FIXTURE = join(packageRoot, 'test/fixtures/bench-run-v1.json');
const saved = readFileSync(FIXTURE, 'utf8');

test('a version 1 run gives its medians and floors', () => {
  const figures = figuresOf(loadRun(FIXTURE));
  const figure = (of, name) => figures.find((row) => row.of === of && row.figure === name);
  expect(figure('example', 'decode')).toMatchObject({
    seconds: { median: 1.5, min: 1, max: 2 },
    floors: { drives: 1, memory: 0.25, uploads: 0.5 },
    floor_seconds: 1,
  });
  expect(figure('example', 'first_token')).toMatchObject({ seconds: { median: 14 }, floor_seconds: 10 });
  expect(figure('peer', 'decode').seconds.median).toBe(5);
});

test('a report compares runs, keeps names as text and loads nothing', async () => {
  const cwd = scratchFolder();
  const name = '<img src=x onerror=alert(1)>';
  writeFileSync(join(cwd, 'other.json'), `\uFEFF${saved.replace('"example"', `"${name}"`).replaceAll('\n', '\r\n')}`);
  expect(await deltafin(['bench', 'report', FIXTURE, 'other.json'], { cwd })).toMatchObject({ code: 0, stderr: '' });
  const { document } = parseHTML(readFileSync(join(cwd, 'bench-report.html'), 'utf8'));
  const charts = [...document.querySelectorAll('.wide svg')];
  expect(charts).toHaveLength(5 + 2);
  expect(charts[0].textContent).toContain('bench-run-v1: example');
  expect(charts[0].textContent).toContain(`other: ${name}`);
  expect(charts[5].querySelectorAll('rect')).toHaveLength(2 * 4);
  expect(document.querySelectorAll('script, img, link, [src], [href]')).toHaveLength(0);
}, 60_000);

test.each([
  ['a newer version', saved.replace('"version": 1', '"version": 2'), /newer format/],
  ['another kind of file', '{"version": 1, "drives": []}', /is not a run/],
  ['a torn file', saved.slice(0, 300), /not valid JSON/],
  ['a wrong field', saved.replace('"monitoring": true', '"monitoring": "yes"'), /arms\.0\.monitoring/],
])(
  '%s is refused in one line',
  async (_, text, cause) => {
    const cwd = scratchFolder();
    writeFileSync(join(cwd, 'run.json'), text);
    const { code, stderr } = await deltafin(['bench', 'report', 'run.json'], { cwd });
    expect([code, stderr.split('\n').length, existsSync(join(cwd, 'bench-report.html'))]).toEqual([1, 2, false]);
    expect(stderr).toMatch(cause);
  },
  60_000,
);

test('a report replaces a report, and no other file', async () => {
  const cwd = scratchFolder();
  const report = (out) => deltafin(['bench', 'report', '--out', out, FIXTURE], { cwd });
  for (const [name, text] of [
    ['r1.json', saved],
    ['mine.html', '<!doctype html><title>Mine</title>'],
  ]) {
    writeFileSync(join(cwd, name), text);
    const stderr = `deltafin: ${name} exists and is not a deltafin report; give another name\n`;
    expect(await report(name)).toMatchObject({ code: 1, stderr });
    expect(readFileSync(join(cwd, name), 'utf8')).toBe(text);
  }
  expect([(await report('page.html')).code, (await report('page.html')).code]).toEqual([0, 0]);
});
